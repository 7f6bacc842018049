// Package backup keeps backups in a bucket. It is the side that holds the credentials and the passphrase:
// it lists, verifies and deletes backups, and answers the agents that move their bytes.
package backup

import (
	"context"
	"net/http"
	"time"

	"github.com/lvmplane/lvmplane/internal/backup/fault"
	"github.com/lvmplane/lvmplane/internal/backup/format"
)

// Ref names a backup in a store.
type Ref = format.Ref

// Reason returns why something has failed, as one of the reasons in package fault.
func Reason(err error) string { return fault.Reason(err) }

// Transient reports whether an error may pass by itself.
func Transient(err error) bool { return fault.Transient(err) }

// Object describes an object, or a folder if its name ends in a slash.
type Object struct {
	Name     string
	Size     int64
	ETag     string
	Modified time.Time
}

// Bucket is the part of a bucket below a store's prefix. Its errors come from package fault, with NotFound for an absent object.
type Bucket interface {
	// Get returns at most the first format.MaxObjectBytes of an object.
	Get(ctx context.Context, name string) ([]byte, error)
	Stat(ctx context.Context, name string) (Object, error)
	// Put sends a manifest only once, so that its caller knows how many may yet arrive.
	Put(ctx context.Context, name string, data []byte) error
	// Remove succeeds if the object is absent.
	Remove(ctx context.Context, name string) error
	// List returns all objects below a folder or, unless recursive, its own objects and folders.
	List(ctx context.Context, folder string, recursive bool) ([]Object, error)
	// Presign returns a URL that allows a GET or a PUT of one object, for a few minutes.
	Presign(ctx context.Context, method, name string) (string, error)
	// Access returns a transport for those URLs, and the PEM certificates that it trusts besides the system's.
	Access() (transport http.RoundTripper, certificates []byte)
}
