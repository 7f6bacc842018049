package controlplanecmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
	"github.com/lvmplane/lvmplane/services/controlplane"
	"github.com/lvmplane/lvmplane/services/controlplane/kube"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
)

type kubernetesOptions struct {
	kube.Config
	inCluster, checkpoints       bool
	lease                        time.Duration
	tlsDir, tlsSecret, pinVolume string
}

func (k *kubernetesOptions) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&k.inCluster, "kubernetes", false, "work with the Kubernetes cluster that this pod is in")
	flags.StringVar(&k.Kubeconfig, "kubeconfig", "", "work with the Kubernetes cluster that this `file` names")
	flags.StringVar(&k.Namespace, "kube-namespace", "", "the installation's `namespace` (default: the pod's, or the kubeconfig's)")
	flags.StringVar(&k.Name, "kube-name", api.AppName, "the `name` that the installation's objects start with")
	flags.StringVar(&k.tlsDir, "kube-tls-dir", "", "use TLS with certificates from a Secret, and keep them in this `folder`")
	flags.StringVar(&k.tlsSecret, "kube-tls-secret", "", "`name` of a Secret with tls.crt, tls.key and ca.crt (default: one that is made at run time)")
	flags.BoolVar(&k.checkpoints, "kube-checkpoints", false, "lead only while holding a Lease, and keep a copy of the records in a Secret, so that a replica with another store can take over")
	flags.DurationVar(&k.lease, "kube-lease", kube.DefaultLease, "how long a leader that has died keeps a replica with another store waiting, in whole seconds")
	flags.StringVar(&k.pinVolume, "pin-volume", "", "`name` of the PersistentVolume behind --data-dir, to tie to the node in $NODE_NAME")
}

// attach adds Kubernetes to cfg, if the flags ask for it. Certificates are kept fresh until ctx ends.
func (k *kubernetesOptions) attach(ctx context.Context, cfg *controlplane.Config) error {
	switch {
	case !k.inCluster && k.Kubeconfig == "":
		if k.Namespace != "" || k.tlsDir != "" || k.tlsSecret != "" || k.pinVolume != "" || k.checkpoints {
			return errors.New("--pin-volume and the --kube-* flags need --kubernetes or --kubeconfig")
		}
		return nil
	case k.tlsDir != "" && cfg.TLS.Enabled():
		return errors.New("--kube-tls-dir and --cert-file exclude each other")
	case k.lease < 3*time.Second || k.lease%time.Second != 0:
		return fmt.Errorf("--kube-lease is a whole number of seconds, at least 3, not %s", k.lease)
	case k.checkpoints && len(cfg.Etcd.Endpoints) > 0:
		return errors.New("--kube-checkpoints is for an embedded etcd")
	case k.tlsSecret != "" && k.tlsDir == "":
		return errors.New("--kube-tls-secret needs --kube-tls-dir")
	}
	k.Logger, k.DataDir = cfg.Logger, cfg.DataDir
	platform, err := kube.New(k.Config)
	if err != nil {
		return err
	}
	cfg.SpecSource, cfg.Reviewer = platform.SpecSource(), platform.Reviewer()
	cfg.Secrets = platform.Secret
	cfg.Platform = func(ctx context.Context, l *leader.Leader) error { return platform.Run(ctx, l) }
	if k.checkpoints {
		cfg.Checkpoints = platform.Checkpoints(k.lease)
	}
	if k.pinVolume != "" {
		if err := platform.PinVolume(ctx, k.pinVolume, os.Getenv("NODE_NAME")); err != nil {
			return err
		}
	}
	if k.tlsDir == "" {
		return nil
	}
	certificates := platform.Certificates(k.tlsDir, k.tlsSecret)
	if err := certificates.Sync(ctx); err != nil {
		return err
	}
	go certificates.Run(ctx)
	cfg.ServerName = platform.ServerName()
	cfg.TLS = tlsconfig.Files{CA: filepath.Join(k.tlsDir, "ca.crt"), Cert: filepath.Join(k.tlsDir, "tls.crt"), Key: filepath.Join(k.tlsDir, "tls.key")}
	return nil
}
