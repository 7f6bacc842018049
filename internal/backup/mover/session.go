// Package mover moves a backup's bytes between a volume and a bucket. It holds neither the bucket's
// credentials nor the passphrase: it asks whoever does for one volume's key, and for a URL for each pack.
package mover

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	backupv1 "github.com/lvmplane/lvmplane/gen/lvmplane/backup/v1"
	"github.com/lvmplane/lvmplane/internal/backup/fault"
	"github.com/lvmplane/lvmplane/internal/backup/format"
	"github.com/lvmplane/lvmplane/internal/retry"
)

// Config is what a Session needs.
type Config struct {
	// Ask sends a request to the leader and returns its answer. An error is final, unless package fault calls it transient.
	Ask func(context.Context, *agentv1.StoreRequest) (*agentv1.StoreResponse, error)
	// Transport carries the requests to the store. Nil: the network.
	Transport http.RoundTripper
	// Patience is how long a request that fails for a passing reason is tried again.
	Patience time.Duration
	// Limit may be nil.
	Limit *Limit
	// Progress and Retrying may be nil. Neither is called twice at once. Retrying
	// is given each failure that is tried again, and nil once all of them have passed.
	Progress func(done, total int64)
	Retrying func(error)
	// Skip, if set, names the packs that a download leaves out. It is for a check, whose target keeps nothing.
	Skip func(*backupv1.Pack) bool
}

// Session is one attempt at a backup or a restore.
type Session struct {
	cfg    Config
	opened *agentv1.Opened
	client *http.Client

	mu          sync.Mutex
	done, total int64
	// failing counts the requests that are being tried again.
	failing int
}

// Open begins an attempt.
func Open(ctx context.Context, cfg Config) (*Session, error) {
	s := &Session{cfg: cfg}
	response, err := s.ask(ctx, &agentv1.StoreRequest{Step: &agentv1.StoreRequest_Open{Open: &agentv1.OpenBackup{}}})
	if err != nil {
		return nil, err
	}
	s.opened = response.GetOpened()
	if s.Content() == nil && len(s.opened.GetVolumeKey()) == 0 {
		return nil, fault.New(fault.StoreFailed, "the control plane has sent no key")
	}
	transport := cfg.Transport
	if transport == nil {
		if transport, err = NewTransport(s.opened.GetCaCertificates()); err != nil {
			return nil, err
		}
	}
	s.client = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return s, nil
}

// NewTransport returns a transport to a store, which trusts these PEM certificates besides the system's.
func NewTransport(certificates []byte) (*http.Transport, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(certificates) > 0 {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		if !roots.AppendCertsFromPEM(certificates) {
			return nil, errors.New("ca.crt holds no PEM certificate")
		}
		config.RootCAs = roots
	}
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 15 * time.Second}).DialContext,
		TLSClientConfig: config, TLSHandshakeTimeout: 30 * time.Second, ResponseHeaderTimeout: stallTimeout,
		MaxIdleConnsPerHost: 16, IdleConnTimeout: 30 * time.Second, DisableCompression: true,
	}, nil
}

// Close ends the session's connections.
func (s *Session) Close() {
	if s.cfg.Transport == nil {
		s.client.CloseIdleConnections()
	}
}

// Content describes the backup that is restored. In a backup it is nil, unless an earlier attempt has finished it.
func (s *Session) Content() *backupv1.Content { return s.opened.GetContent() }

// Base returns the id of the snapshot that a backup may be an increment of, or else why there is none.
func (s *Session) Base() (id, fullReason string) {
	return s.opened.GetBaseId(), s.opened.GetFullReason()
}

func (s *Session) cipherOf(pack *backupv1.Pack) format.PackCipher {
	return format.NewPackCipher(s.opened.GetVolumeKey(), format.PackName(s.opened.GetFolder(), pack))
}

func (s *Session) ask(ctx context.Context, request *agentv1.StoreRequest) (response *agentv1.StoreResponse, err error) {
	err = s.persist(ctx, func() (bool, error) {
		response, err = s.askOnce(ctx, request)
		return false, err
	})
	return response, err
}

func (s *Session) askOnce(ctx context.Context, request *agentv1.StoreRequest) (*agentv1.StoreResponse, error) {
	request.KeyId = s.opened.GetKeyId()
	response, err := s.cfg.Ask(ctx, request)
	if failure := response.GetFailure(); failure != nil {
		return nil, &fault.Error{Reason: failure.GetReason(), Message: failure.GetMessage(), Transient: failure.GetTransient()}
	}
	return response, err
}

// persist repeats an attempt while it fails for a passing reason. One that has advanced renews the patience.
func (s *Session) persist(ctx context.Context, attempt func() (advanced bool, err error)) (result error) {
	var backoff retry.Backoff
	var since time.Time
	failing := 0
	defer func() {
		if failing > 0 && result == nil {
			s.noteFailure(-1, nil)
		}
	}()
	for {
		advanced, err := attempt()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if advanced || since.IsZero() {
			backoff.Reset()
			since = time.Now()
		}
		if !fault.Transient(err) || time.Since(since) >= s.cfg.Patience {
			return err
		}
		s.noteFailure(1-failing, err)
		failing = 1
		pause := backoff.Next(retry.Policy{First: 100 * time.Millisecond, Limit: 15 * time.Second})
		if retry.Sleep(ctx, pause/2+rand.N(pause/2)) != nil {
			return context.Cause(ctx)
		}
	}
}

// noteFailure changes the count of requests that are failing.
func (s *Session) noteFailure(change int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failing += change; s.cfg.Retrying != nil && (err != nil || s.failing == 0) {
		s.cfg.Retrying(err)
	}
}

func (s *Session) begin(total int64) {
	s.done, s.total = 0, total
	s.advance(0)
}

func (s *Session) advance(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done += bytes
	if s.cfg.Progress != nil {
		s.cfg.Progress(s.done, max(s.done, s.total))
	}
}
