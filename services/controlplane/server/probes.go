package server

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"

	"github.com/klauspost/compress/gzhttp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Probes is the HTTP endpoint for /healthz, /readyz and /metrics. It asks for no credentials.
type Probes struct {
	// Ready fails while the replica cannot serve.
	Ready func(context.Context) error
	// Alive, if set, fails when only a restart can help.
	Alive   func() error
	Metrics prometheus.Gatherer
	// Pprof adds /debug/pprof/.
	Pprof  bool
	Logger *slog.Logger
}

// Serve serves the endpoint until ctx ends.
func (p Probes) Serve(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if p.Alive != nil {
			if err := p.Alive(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := p.Ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	// promhttp's own gzip would be a third of a large fleet's scrape.
	mux.Handle("GET /metrics", gzhttp.GzipHandler(promhttp.HandlerFor(p.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 8, DisableCompression: true})))
	if p.Pprof {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return serveHTTP(ctx, newHTTPServer(mux, p.Logger), listener)
}
