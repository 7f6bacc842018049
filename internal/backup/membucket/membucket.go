// Package membucket is a bucket in memory, for simulations.
package membucket

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lvmplane/lvmplane/internal/backup"
	"github.com/lvmplane/lvmplane/internal/backup/fault"
)

// Bucket is a backup.Bucket, and the http.RoundTripper that serves its presigned URLs. It is safe for concurrent use.
type Bucket struct {
	// Before, if set, is called ahead of each request with GET, HEAD, PUT, DELETE or LIST. An error fails the request, with no effect.
	Before func(ctx context.Context, method, name string) error

	mu      sync.Mutex
	objects map[string]object
	// grants has the method and the name that each signature allows.
	grants map[string]string
}

type object struct {
	backup.Object
	data []byte
}

// New returns an empty Bucket.
func New() *Bucket { return &Bucket{objects: map[string]object{}, grants: map[string]string{}} }

// do runs a request under the lock.
func (b *Bucket) do(ctx context.Context, method, name string, request func() error) error {
	err := ctx.Err()
	if err == nil && b.Before != nil {
		err = b.Before(ctx, method, name)
	}
	if err != nil {
		return fault.FromNetwork(method+" "+name, err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return request()
}

func (b *Bucket) find(ctx context.Context, method, name string) (found object, err error) {
	err = b.do(ctx, method, name, func() error {
		var ok bool
		if found, ok = b.objects[name]; !ok {
			return fault.FromStatus(method+" "+name, http.StatusNotFound, "NoSuchKey")
		}
		return nil
	})
	return found, err
}

// Get implements backup.Bucket.
func (b *Bucket) Get(ctx context.Context, name string) ([]byte, error) {
	found, err := b.find(ctx, http.MethodGet, name)
	return bytes.Clone(found.data), err
}

// Stat implements backup.Bucket.
func (b *Bucket) Stat(ctx context.Context, name string) (backup.Object, error) {
	found, err := b.find(ctx, http.MethodHead, name)
	return found.Object, err
}

func etag(data []byte) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE(data)) }

// Put implements backup.Bucket.
func (b *Bucket) Put(ctx context.Context, name string, data []byte) error {
	return b.do(ctx, http.MethodPut, name, func() error {
		b.objects[name] = object{backup.Object{Name: name, Size: int64(len(data)), ETag: etag(data), Modified: time.Now()}, bytes.Clone(data)}
		return nil
	})
}

// Rot changes an object's first byte, and neither its size nor its ETag.
func (b *Bucket) Rot(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	found := b.objects[name]
	found.data = bytes.Clone(found.data)
	found.data[0]++
	b.objects[name] = found
}

// Remove implements backup.Bucket.
func (b *Bucket) Remove(ctx context.Context, name string) error {
	return b.do(ctx, http.MethodDelete, name, func() error {
		delete(b.objects, name)
		return nil
	})
}

// List implements backup.Bucket.
func (b *Bucket) List(ctx context.Context, folder string, recursive bool) (objects []backup.Object, err error) {
	err = b.do(ctx, "LIST", folder, func() error {
		for _, name := range slices.Sorted(maps.Keys(b.objects)) {
			rest, below := strings.CutPrefix(name, folder)
			if first, _, deeper := strings.Cut(rest, "/"); below && deeper && !recursive {
				objects = append(objects, backup.Object{Name: folder + first + "/"})
			} else if below {
				objects = append(objects, b.objects[name].Object)
			}
		}
		return nil
	})
	return slices.Compact(objects), err
}

// Presign implements backup.Bucket.
func (b *Bucket) Presign(_ context.Context, method, name string) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	signature := rand.Text()
	b.grants[signature] = method + name
	return "memory://bucket/" + name + "?" + signature, nil
}

// Access implements backup.Bucket.
func (b *Bucket) Access() (http.RoundTripper, []byte) { return b, nil }

// RoundTrip serves a presigned URL. It ignores a range, as HTTP allows.
func (b *Bucket) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Body != nil {
		defer func() { _ = request.Body.Close() }()
	}
	name := strings.TrimPrefix(request.URL.Path, "/")
	b.mu.Lock()
	granted := b.grants[request.URL.RawQuery] == request.Method+name
	b.mu.Unlock()
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: request}
	switch {
	case !granted:
		response.StatusCode = http.StatusForbidden
	case request.Method == http.MethodPut:
		data := make([]byte, request.ContentLength)
		if _, err := io.ReadFull(request.Body, data); err != nil {
			return nil, err
		}
		if err := b.Put(request.Context(), name, data); err != nil {
			return nil, err
		}
		response.Header.Set("ETag", etag(data))
	default:
		found, err := b.find(request.Context(), http.MethodGet, name)
		if fault.Reason(err) == fault.NotFound {
			response.StatusCode = http.StatusNotFound
		} else if err != nil {
			return nil, err
		}
		response.Body = io.NopCloser(bytes.NewReader(found.data))
		response.ContentLength = found.Size
	}
	return response, nil
}
