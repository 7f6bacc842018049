package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
	"github.com/lvmplane/lvmplane/services/controlplane/access"
	"github.com/lvmplane/lvmplane/services/controlplane/etcd"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/buckets"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/checkpoint"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
	"github.com/lvmplane/lvmplane/services/controlplane/server"
	"github.com/lvmplane/lvmplane/services/controlplane/store"
)

// Config describes one replica. API, Agents, and DataDir or Etcd.Endpoints are
// required; a zero value anywhere else is the default.
type Config struct {
	// API and Agents must be on loopback unless TLS is set. Run closes all four.
	API, Agents, CSI, HTTP net.Listener
	// Name tells this replica from the others. The default is the host's name.
	Name string
	// AdvertiseHost is how other replicas and agents reach this one. The default is
	// the listeners' address, or the host's name if they listen on every address.
	AdvertiseHost string
	ClusterID     string

	// DataDir holds the embedded etcd.
	DataDir    string
	Etcd       etcd.Config
	EtcdPrefix string
	// Lease is the longest that a leader that has died keeps the others waiting.
	Lease time.Duration
	// Restore names a backup to fill an empty store from.
	Restore string
	// Checkpoints, if set, lets replicas with separate stores take turns, and carries the records from one to the next.
	Checkpoints        checkpoint.Keeper
	CheckpointInterval time.Duration

	TLS tlsconfig.Files
	// ServerName is the name in every replica's certificate.
	ServerName string
	// Reviewer, if set, lets callers bring bearer tokens.
	Reviewer access.Reviewer

	NodeTimeout, NodeExpiry, DegradedAfter, Grace time.Duration
	// KeptDeleteExpiry is how long a delete waits for a removed node or volume group to return.
	KeptDeleteExpiry time.Duration

	// Platform, if set, runs for the length of each term. An error from it ends the term.
	Platform func(context.Context, *leader.Leader) error
	// SpecSource, if set, says where the spec is edited, and the API then refuses to change it.
	SpecSource string

	// SecretsDir has the secrets of the backup stores, as files DIR/SECRET/KEY. If it is empty, Secrets is asked for them.
	SecretsDir string
	Secrets    func(ctx context.Context, name string) (map[string][]byte, error)

	// Pprof adds Go's profiles to the HTTP listener.
	Pprof  bool
	Logger *slog.Logger
	// Metrics, if set, gets every series. Without it the HTTP listener also has the process's own, and a large fleet's scrape is quicker.
	Metrics *prometheus.Registry
}

// complete fills in the defaults, and fails on what is wrong before anything is started.
func (c *Config) complete() error {
	if c.API == nil || c.Agents == nil {
		return errors.New("the control plane needs its API and agent listeners")
	}
	if err := server.CheckExposure(c.TLS, c.API.Addr().String(), c.Agents.Addr().String()); err != nil {
		return err
	}
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("find the host's name: %w", err)
	}
	c.Name = cmp.Or(c.Name, host)
	c.ClusterID = cmp.Or(c.ClusterID, api.DefaultClusterID)
	c.ServerName = cmp.Or(c.ServerName, tlsconfig.ServerName)
	if c.SecretsDir != "" {
		c.Secrets = buckets.InFolder(c.SecretsDir)
	}
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	if c.TLS.Enabled() {
		return tlsconfig.CheckServer(c.TLS, c.ServerName)
	}
	return server.CheckExposure(c.TLS, c.candidate().API)
}

func (c *Config) candidate() store.Candidate {
	advertise := func(listener net.Listener) string {
		host, port, _ := net.SplitHostPort(listener.Addr().String())
		if net.ParseIP(host).IsUnspecified() {
			host, _ = os.Hostname()
		}
		return net.JoinHostPort(cmp.Or(c.AdvertiseHost, host), port)
	}
	return store.Candidate{Name: c.Name, API: advertise(c.API), Agents: advertise(c.Agents)}
}
