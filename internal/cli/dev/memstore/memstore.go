// Package memstore is a backup store to try things with: an S3 server on loopback that keeps its objects in memory, and checks no key.
package memstore

import (
	"crypto/rand"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

const (
	name   = "local"
	bucket = "volumes"
)

// Start starts the server, writes its secret under a control plane's --secrets-dir, and returns its entry for the spec.
func Start(secretsDir string) (store *v1.BackupStore, stop func(), err error) {
	secret := filepath.Join(secretsDir, name)
	if err := os.MkdirAll(secret, 0o700); err != nil {
		return nil, nil, err
	}
	for _, key := range []string{api.SecretAccessKeyID, api.SecretSecretAccessKey, api.SecretPassphrase} {
		if err := os.WriteFile(filepath.Join(secret, key), []byte(rand.Text()), 0o600); err != nil {
			return nil, nil, err
		}
	}
	objects := s3mem.New()
	if err := objects.CreateBucket(bucket); err != nil {
		return nil, nil, err
	}
	server := httptest.NewServer(gofakes3.New(objects).Server())
	return &v1.BackupStore{Name: name, Secret: name, S3: &v1.S3Bucket{Endpoint: server.URL, Bucket: bucket}}, server.Close, nil
}
