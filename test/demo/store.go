//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/gen/lvmplane/v1/lvmplanev1connect"
	"github.com/lvmplane/lvmplane/internal/cli/dev/memstore"
)

// addStore starts an S3 server on loopback, and makes its bucket the cluster's backup store.
func (s *system) addStore(ctx context.Context) (stop func(), err error) {
	store, stop, err := memstore.Start(s.secretsDir())
	if err != nil {
		return nil, err
	}
	if err := s.useStore(ctx, store); err != nil {
		stop()
		return nil, fmt.Errorf("add the backup store: %w", err)
	}
	return stop, nil
}

func (s *system) useStore(ctx context.Context, store *v1.BackupStore) error {
	clusters := lvmplanev1connect.NewClusterServiceClient(http.DefaultClient, "http://"+s.server)
	found, err := clusters.GetCluster(ctx, &v1.GetClusterRequest{})
	if err != nil {
		return err
	}
	spec := found.GetCluster().GetSpec()
	spec.BackupStores = []*v1.BackupStore{store}
	if _, err := clusters.ApplyCluster(ctx, &v1.ApplyClusterRequest{Spec: spec}); err != nil {
		return err
	}
	fmt.Printf("added the backup store %s to the spec: the bucket %s at %s\n", store.GetName(), store.GetS3().GetBucket(), store.GetS3().GetEndpoint())
	return s.cli(ctx, "backup", "refresh")
}
