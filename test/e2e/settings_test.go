//go:build e2e

package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
	"github.com/lvmplane/lvmplane/test/etcdtest"
)

// ownParts has the installation use an etcd, a certificate and an lvm2 that are not its own.
const ownParts = `
controlPlane: {replicas: 2}
etcd: {external: {endpoints: ["https://%s"], tlsSecret: etcd-client}}
tls: {existingSecret: serving}
node: {hostLVM: true}
`

// noteLVM has a node note each run of its own lvm.
const noteLVM = `printf '#!/bin/sh\necho $1 >>/run/lvm-runs\nexec /usr/sbin/lvm "$@"\n' >/usr/local/bin/lvm; chmod +x /usr/local/bin/lvm`

// TestOwnParts runs the chart on an external etcd, with the user's certificate and the host's lvm2, between uninstalls that must not jam.
func TestOwnParts(t *testing.T) {
	s := start(t, 1)
	s.do(t, "an install that never ran is uninstalled", func(s step) {
		s.install("controlPlane: {nodeSelector: {place: nowhere}}")
		s.must(s.uninstall())
	})
	s.do(t, "install", func(s step) {
		s.on(s.Nodes[0], noteLVM)
		s.certify("serving", "lvmplane."+namespace+".svc")
		authority := s.certify("etcd-client", "client")
		files, err := authority.Save(t.TempDir(), "etcd", s.issue(authority, s.bridgeHost()))
		s.must(err)
		etcd := etcdtest.Start(t, func(cfg *embed.Config) {
			cfg.ListenClientUrls = []url.URL{{Scheme: "https", Host: s.bridgeHost() + ":0"}}
			cfg.ClientTLSInfo = transport.TLSInfo{CertFile: files.Cert, KeyFile: files.Key, TrustedCAFile: files.CA, ClientCertAuth: true}
		})
		s.values = crowded
		s.install(fmt.Sprintf(ownParts, etcd.Address))
		s.awaitRollout(2)
		s.provision("files", "thin")
		if runs := s.on(s.Nodes[0], "cat /run/lvm-runs"); !strings.Contains(runs, "vgcreate") || !strings.Contains(runs, "lvcreate") {
			s.Errorf("the host's lvm has run only:\n%s", runs)
		}
	})
	s.do(t, "the CA changes, and the leader is deleted", func(s step) {
		before := s.awaitHealthy()
		s.changeCA(func() { s.certify("serving", "lvmplane."+namespace+".svc") })
		s.run("kubectl", "--namespace", namespace, "delete", "pod", before.GetStatus().GetLeader())
		s.provision("later", "thick")
		s.awaitRollout(2)
		s.expectSameHistory(before)
		s.awaitVolumes(api.VolumeReady, "files", "later")
		s.expectData("files", s.sums["files"])
	})
	s.do(t, "an install follows the uninstall at once", func(s step) {
		s.deleteWorkloads()
		s.must(s.uninstall())
		s.install("")
		s.awaitRollout(1)
		s.provision("again", "thick")
	})
}

// certify writes a Secret with a certificate for a name, and returns its new authority.
func (s step) certify(secret, name string) *tlsconfig.Authority {
	s.Helper()
	authority, err := tlsconfig.NewAuthority()
	s.must(err)
	pair := s.issue(authority, name)
	s.apply(fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: %s}, stringData: {ca.crt: %q, tls.crt: %q, tls.key: %q}}",
		secret, namespace, authority.Cert, pair.Cert, pair.Key))
	return authority
}

func (s step) issue(authority *tlsconfig.Authority, name string) tlsconfig.Pair {
	s.Helper()
	pair, err := authority.Issue(tlsconfig.Request{Role: tlsconfig.ControlPlane, Name: name, Hosts: []string{name}})
	s.must(err)
	return pair
}
