// Package s3 reaches a bucket through the S3 API, with a static key. It never looks for credentials anywhere else.
package s3

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/lvmplane/lvmplane/internal/backup"
	"github.com/lvmplane/lvmplane/internal/backup/fault"
	"github.com/lvmplane/lvmplane/internal/backup/format"
	"github.com/lvmplane/lvmplane/internal/backup/mover"
	"github.com/lvmplane/lvmplane/internal/retry"
)

const (
	urlLifetime    = 15 * time.Minute
	attempts       = 5
	requestTimeout = time.Minute
	listTimeout    = 30 * time.Minute
)

// Config says where a store is.
type Config struct {
	// Endpoint is a URL with no path. Prefix is a folder, with or without its slashes. Without a Region the server is asked for it.
	Endpoint, Bucket, Prefix, Region string
	// Insecure allows http to a host that is not loopback.
	Insecure                     bool
	AccessKeyID, SecretAccessKey string
	// CA has PEM certificates to trust besides the system's.
	CA []byte
}

// Format keeps the key out of logs and errors.
func (c Config) Format(f fmt.State, _ rune) { _, _ = fmt.Fprintf(f, "bucket %s", c.Bucket) }

// Bucket is a backup.Bucket. It tries each request for a few seconds.
type Bucket struct {
	client       minio.Core
	transport    *http.Transport
	name, prefix string
	ca           []byte
}

// New checks a Config. It sends nothing.
func New(cfg Config) (*Bucket, error) {
	endpoint, err := parseEndpoint(cfg)
	if err != nil {
		return nil, err
	}
	if err := s3utils.CheckValidBucketName(cfg.Bucket); err != nil {
		return nil, fmt.Errorf("bucket %q: %w", cfg.Bucket, err)
	}
	id, secret := backup.CleanSecret(cfg.AccessKeyID), backup.CleanSecret(cfg.SecretAccessKey)
	if id == "" || secret == "" {
		return nil, fault.New(fault.AccessDenied, "accessKeyID or secretAccessKey is empty")
	}
	b := &Bucket{name: cfg.Bucket, ca: []byte(backup.CleanSecret(string(cfg.CA)))}
	if prefix := strings.Trim(cfg.Prefix, "/"); prefix != "" {
		if !fs.ValidPath(prefix) || prefix == "." { // servers differ on what such a name means
			return nil, fmt.Errorf("prefix %q: no part of it may be empty, or be one or two dots", cfg.Prefix)
		}
		b.prefix = prefix + "/"
	}
	if b.transport, err = mover.NewTransport(b.ca); err != nil {
		return nil, err
	}
	b.client.Client, err = minio.New(endpoint.Host, &minio.Options{
		Creds: credentials.NewStaticV4(id, secret, ""), Secure: endpoint.Scheme == "https", Region: cfg.Region, Transport: b.transport, MaxRetries: 1,
	})
	if err != nil {
		return nil, fmt.Errorf("endpoint %s: %w", endpoint.Host, err)
	}
	return b, nil
}

// parseEndpoint does not repeat the endpoint in an error, since someone may have put a password in it.
func parseEndpoint(cfg Config) (*url.URL, error) {
	u, err := url.Parse(cfg.Endpoint)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" {
		return nil, errors.New("the endpoint must be like https://HOST or https://HOST:PORT, with no user and no path")
	}
	address, _ := netip.ParseAddr(u.Hostname()) // a name is not a loopback address
	if u.Scheme == "http" && !cfg.Insecure && u.Hostname() != "localhost" && !address.IsLoopback() {
		return nil, fmt.Errorf("endpoint %s is not encrypted: use https, or set insecure: true", u)
	}
	return u, nil
}

// Close ends the idle connections.
func (b *Bucket) Close() { b.transport.CloseIdleConnections() }

// Access implements backup.Bucket.
func (b *Bucket) Access() (http.RoundTripper, []byte) { return b.transport, b.ca }

// try repeats a request while it fails for a passing reason.
func (b *Bucket) try(ctx context.Context, verb, name string, timeout time.Duration, request func(context.Context) error) error {
	action := fmt.Sprintf("%s %s/%s%s", verb, b.name, b.prefix, name)
	var backoff retry.Backoff
	for attempt := 1; ; attempt++ {
		limited, cancel := context.WithTimeout(ctx, timeout)
		err := request(limited)
		cancel()
		if err == nil {
			return nil
		}
		if refusal, ok := errors.AsType[minio.ErrorResponse](err); ok && refusal.StatusCode != 0 {
			err = fault.FromStatus(action, refusal.StatusCode, refusal.Code)
		} else {
			err = fault.FromNetwork(action, err)
		}
		once := verb == "put" && format.IsManifest(name)
		if !fault.Transient(err) || once || attempt == attempts || backoff.Wait(ctx, retry.Policy{First: 200 * time.Millisecond, Limit: 2 * time.Second}) != nil {
			return err
		}
	}
}

// Get implements backup.Bucket.
func (b *Bucket) Get(ctx context.Context, name string) (data []byte, err error) {
	err = b.try(ctx, "get", name, requestTimeout, func(ctx context.Context) error {
		body, _, _, err := b.client.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		data, err = io.ReadAll(io.LimitReader(body, format.MaxObjectBytes))
		return err
	})
	return data, err
}

// Stat implements backup.Bucket.
func (b *Bucket) Stat(ctx context.Context, name string) (object backup.Object, err error) {
	err = b.try(ctx, "look at", name, requestTimeout, func(ctx context.Context) error {
		info, err := b.client.StatObject(ctx, b.name, b.prefix+name, minio.StatObjectOptions{})
		object = b.object(info)
		return err
	})
	return object, err
}

func (b *Bucket) object(info minio.ObjectInfo) backup.Object {
	return backup.Object{Name: strings.TrimPrefix(info.Key, b.prefix), Size: info.Size, ETag: strings.Trim(info.ETag, `"`), Modified: info.LastModified}
}

// Put implements backup.Bucket.
func (b *Bucket) Put(ctx context.Context, name string, data []byte) error {
	return b.try(ctx, "put", name, requestTimeout, func(ctx context.Context) error {
		options := minio.PutObjectOptions{SendContentMd5: true, DisableMultipart: true, DisableContentSha256: true}
		_, err := b.client.Client.PutObject(ctx, b.name, b.prefix+name, bytes.NewReader(data), int64(len(data)), options)
		return err
	})
}

// Remove implements backup.Bucket.
func (b *Bucket) Remove(ctx context.Context, name string) error {
	err := b.try(ctx, "delete", name, requestTimeout, func(ctx context.Context) error {
		return b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{})
	})
	if fault.Reason(err) == fault.NotFound {
		return nil
	}
	return err
}

// List implements backup.Bucket.
func (b *Bucket) List(ctx context.Context, folder string, recursive bool) (objects []backup.Object, err error) {
	err = b.try(ctx, "list", folder, listTimeout, func(ctx context.Context) error {
		objects = nil
		for info := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + folder, Recursive: recursive}) {
			if info.Err != nil {
				return info.Err
			}
			objects = append(objects, b.object(info))
		}
		return ctx.Err() // the iterator may end early without saying so
	})
	return objects, err
}

// Presign implements backup.Bucket.
func (b *Bucket) Presign(ctx context.Context, method, name string) (signed string, err error) {
	err = b.try(ctx, "presign", name, requestTimeout, func(ctx context.Context) error {
		u, err := b.client.Presign(ctx, method, b.name, b.prefix+name, urlLifetime, nil)
		if err == nil {
			signed = u.String()
		}
		return err
	})
	return signed, err
}
