package controlplanecmd

import (
	"bytes"
	"context"
	"errors"
	"os"
	"time"

	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
	"github.com/lvmplane/lvmplane/services/controlplane"
)

var errNewAuthority = errors.New("etcd's certificate authority has changed")

// untilNewAuthority returns a context that ends with errNewAuthority when the CA of etcd's connections
// changes, since etcd reads it only at its start. Files that are half replaced are waited out.
func untilNewAuthority(parent context.Context, cfg controlplane.Config) (context.Context, context.CancelCauseFunc) {
	ctx, end := context.WithCancelCause(parent)
	files := cfg.Etcd.TLS
	if len(cfg.Etcd.Peers) > 0 {
		files = cfg.TLS
	}
	first, err := os.ReadFile(files.CA)
	if err != nil { // There is none, or the start will say what is wrong with it.
		return ctx, end
	}
	go func() {
		for retry.Sleep(ctx, time.Second) == nil {
			if now, err := os.ReadFile(files.CA); err == nil && !bytes.Equal(now, first) {
				if _, err := tlsconfig.Client(files, ""); err == nil {
					end(errNewAuthority)
				}
			}
		}
	}()
	return ctx, end
}
