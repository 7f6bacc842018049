// Package kube is the control plane's Kubernetes side. It wires together the
// controllers below it, which run for as long as this replica leads. They decide
// nothing about storage: they tell the leader what Kubernetes says, and write to
// Kubernetes what the leader has committed.
package kube

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/version"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/auth"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/backups"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/capacity"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/certs"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/claims"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/install"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/evacuation"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/explain"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/growth"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/moving"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/nodes"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/report"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/site"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/source"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/watch"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
)

// Config says which cluster to work in, and as which installation.
type Config struct {
	// Kubeconfig is a file's path. Empty: the pod's own service account.
	Kubeconfig string
	// Namespace is the installation's. Empty: the pod's, or that of the kubeconfig's context.
	Namespace string
	// Name begins the names of the installation's objects. Empty: "lvmplane".
	Name string
	// DataDir is the embedded etcd's folder, in the volume that PinVolume is given.
	DataDir string
	// AgentLinger is how long a node keeps an agent that it no longer needs. Zero: two minutes.
	AgentLinger time.Duration
	// LostSettle is how long a new leader lets a removed node report before it deletes a Lost claim. Zero: ten minutes.
	LostSettle time.Duration
	Logger     *slog.Logger
}

// Leader is what the controllers need of a *leader.Leader.
type Leader interface {
	source.Leader
	install.Leader
	nodes.Leader
	capacity.Leader
	claims.Leader
	report.Leader
}

// mover is a Leader that moves volumes.
type mover interface {
	moving.Leader
	evacuation.Leader
}

// claimTender is a Leader that can explain claims and grow them.
type claimTender interface {
	explain.Leader
	growth.Leader
}

var _ claimTender = (*leader.Leader)(nil)

// Platform is a Kubernetes cluster, as one replica of the control plane sees it.
type Platform struct {
	site     *site.Site
	reviewer *auth.Reviewer
	linger   time.Duration
	settle   time.Duration
	dataDir  string
}

// New reads the credentials. It does not call the API server.
func New(cfg Config) (*Platform, error) {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{ExplicitPath: cfg.Kubeconfig}, &clientcmd.ConfigOverrides{})
	load := loader.ClientConfig
	if cfg.Kubeconfig == "" {
		load = rest.InClusterConfig
	}
	config, err := load()
	if err == nil && cfg.Namespace == "" {
		cfg.Namespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, fmt.Errorf("read the Kubernetes credentials: %w", err)
	}
	s := &site.Site{Namespace: cfg.Namespace, Name: cmp.Or(cfg.Name, api.AppName), Logger: cmp.Or(cfg.Logger, slog.Default())}
	for _, name := range []string{s.Namespace, s.Name} {
		if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
			return nil, fmt.Errorf("%q cannot name a namespace or an installation: %s", name, strings.Join(problems, "; "))
		}
	}

	config.UserAgent = "lvmplane-controlplane/" + version.String()
	config.QPS, config.Burst = 200, 400
	// The admission check would log the same warning about privileged pods every minute.
	config.WarningHandler = rest.NoWarnings{}
	if s.Dynamic, err = dynamic.NewForConfig(config); err != nil {
		return nil, err
	}
	config.ContentType = runtime.ContentTypeProtobuf
	if s.Client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	// Reviews have a budget of their own: a whole fleet reconnects after a failover,
	// and a flood of bad tokens must not starve the controllers.
	config.QPS, config.Burst = 500, 1000
	reviews, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Platform{site: s, reviewer: auth.New(reviews, s.Namespace, s.NodeName()), settle: cmp.Or(cfg.LostSettle, 10*time.Minute), linger: cmp.Or(cfg.AgentLinger, 2*time.Minute), dataDir: cfg.DataDir}, nil
}

// SpecSource says where the spec is edited.
func (p *Platform) SpecSource() string {
	return fmt.Sprintf("the Helm chart's values (ConfigMap %s/%s)", p.site.Namespace, p.site.ConfigName())
}

// ServerName is the name that the control plane's certificate is valid for.
func (p *Platform) ServerName() string { return p.site.ServerName() }

// Reviewer checks bearer tokens.
func (p *Platform) Reviewer() *auth.Reviewer { return p.reviewer }

// Certificates returns the keeper of ca.crt, tls.crt and tls.key in dir. They come
// from the user's Secret of that name or, for "", from one that is made at run time.
// The user's authority may serve others, so the Reviewer then believes no client
// certificate but the Secret's.
func (p *Platform) Certificates(dir, secret string) *certs.Keeper {
	keeper := certs.New(p.site, dir, secret)
	if secret != "" {
		p.reviewer.BelieveOnly(keeper)
	}
	return keeper
}

// Run serves one term. It rides out any failure of Kubernetes, and returns nil when ctx ends.
func (p *Platform) Run(ctx context.Context, l Leader) error {
	s := p.site
	ctx = logr.NewContextWithSlogLogger(ctx, s.Logger)
	// The default limits suit a pod's events. All of a cluster's node removals are about one object.
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{BurstSize: 500, QPS: 1, MaxEvents: 100}))
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: s.Client.CoreV1().Events("")})
	events := broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: api.AppName})

	objects := watch.NewObjects(s)
	config := source.New(ctx, s, objects, l)
	installer := install.New(ctx, s, objects, config, l, p.linger)
	reporter := report.New(ctx, s, objects, l, events, installer.RolledOut)
	fleet := nodes.New(ctx, s, objects, l)

	var running sync.WaitGroup
	for _, run := range []func(context.Context){
		config.Run, installer.Run, reporter.Run,
		capacity.New(ctx, s, objects, l).Run,
		claims.NewVolumes(ctx, s, objects, l, events, p.settle).Run,
		claims.NewSteering(ctx, s, objects, l, events).Run,
		objects.Run,
	} {
		running.Go(func() { run(ctx) })
	}
	if l, ok := l.(backups.Leader); ok { // as a *leader.Leader is; the released interface gains no method
		running.Go(func() { backups.New(ctx, s, objects, l).Run(ctx) })
	}
	if l, ok := l.(claimTender); ok {
		grower := growth.New(ctx, s, objects, l, events)
		explainer := explain.New(ctx, s, objects, l, events, grower.Describe)
		running.Go(func() { grower.Run(ctx) })
		running.Go(func() { explainer.Run(ctx) })
	}
	if l, ok := l.(mover); ok {
		moves, evacuations := moving.New(ctx, s, objects, l, events), evacuation.New(ctx, s, objects, config, l, events)
		running.Go(func() { moves.Run(ctx) })
		running.Go(func() { evacuations.Run(ctx) })
	}
	// A Node that was deleted while no leader ran is removed now, and deserves its Event too.
	select {
	case <-reporter.Watching():
		fleet.Run(ctx)
	case <-ctx.Done():
	}
	running.Wait()
	return nil
}
