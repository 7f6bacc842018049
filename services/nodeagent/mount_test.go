package nodeagent_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	mountv1 "github.com/lvmplane/lvmplane/gen/lvmplane/mount/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/socket"
	"github.com/lvmplane/lvmplane/services/nodeagent"
	"github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
)

// These need no kernel: each is refused before anything is mounted. test/datapath has the rest.
func TestMountsThatAreRefused(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	listener, err := socket.Listen("csi.sock")
	equal(t, "listening", err, nil)
	r := agenttest.New(t, nodeagent.Config{NodeName: "n", Host: simhost.New("n", gi), CSI: listener}).Start()
	g := r.Build(agenttest.Thin("c", 90, "n-disk-1"))
	for id, name := range map[string]string{"a": "b", "b": "shop/db", "c": "pvc-1"} {
		order := agenttest.Create(g, id, 8*mi)
		identity := order.GetCreate().GetIdentity()
		identity.Name, identity.Encrypted = name, true
		if id == "c" {
			identity.Claim = &v1.Claim{Namespace: "shop", Name: "db"}
		}
		r.Do(order)
	}
	r.Do(agenttest.Copy(g, "snap", "a", 0))
	r.SetOffline(true)
	conn, err := grpc.NewClient("unix:csi.sock", grpc.WithTransportCredentials(insecure.NewCredentials()))
	equal(t, "dialling", err, nil)
	defer conn.Close()

	for _, c := range []struct {
		req  *mountv1.MountRequest
		code codes.Code
		want string
	}{
		{&mountv1.MountRequest{Volume: "elsewhere"}, codes.NotFound, "it is not on node n"},
		{&mountv1.MountRequest{Volume: "b"}, codes.InvalidArgument, `the volume named "b" (id a) or the volume named "shop/db" (id b)`},
		{&mountv1.MountRequest{Volume: "shop/db"}, codes.InvalidArgument, `the volume named "pvc-1" (id c) or`},
		{&mountv1.MountRequest{Volume: "b", ById: true}, codes.InvalidArgument, `volume "b": it is encrypted`},
		{&mountv1.MountRequest{Volume: "volume/pvc-1"}, codes.InvalidArgument, `volume "c": it is encrypted`},
		{&mountv1.MountRequest{Volume: "pvc-1", ById: true}, codes.NotFound, "it is not on node n"},
		{&mountv1.MountRequest{Volume: "name of snap"}, codes.InvalidArgument, "it is a snapshot"},
		{&mountv1.MountRequest{Volume: "a", FsType: "vfat"}, codes.InvalidArgument, "vfat"},
		{&mountv1.MountRequest{Volume: "a", Options: []string{"noatime"}}, codes.InvalidArgument, "no option but ro"},
		{&mountv1.MountRequest{Volume: "a", FsType: "xfs", Options: []string{"bind"}}, codes.InvalidArgument, "not allowed"},
		{&mountv1.MountRequest{Volume: "a", FsType: "xfs", Options: []string{"rw", "ro"}}, codes.InvalidArgument, "both ro and rw"},
		{&mountv1.MountRequest{Volume: "a", Directory: "relative"}, codes.InvalidArgument, "absolute"},
		{&mountv1.MountRequest{Volume: "a", Directory: dir + "/kubernetes.io~csi/x"}, codes.InvalidArgument, "is kubelet's"},
	} {
		if c.req.GetDirectory() == "" {
			c.req.Directory = dir + "/mount"
		}
		_, err := mountv1.NewMountServiceClient(conn).Mount(t.Context(), c.req)
		if status.Code(err) != c.code || !strings.Contains(status.Convert(err).Message(), c.want) {
			t.Errorf("%v: got %v, want %s with %q", c.req, err, c.code, c.want)
		}
	}
}
