package ui

import (
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"

	"github.com/lvmplane/lvmplane/internal/cli/ui/mirror"
	"github.com/lvmplane/lvmplane/internal/cli/ui/report"
)

//go:embed page
var embedded embed.FS

// newHandler serves the page's files, which hold nothing of the cluster, and a report for each view.
// It is not given the client, so no request can reach the control plane.
func newHandler(m *mirror.Mirror, key string) http.Handler {
	reports := http.NewServeMux()
	reports.Handle("/api/overview", serve(m, func(s *mirror.State, _ url.Values) report.Overview { return report.NewOverview(s) }))
	reports.Handle("/api/nodes", serve(m, func(s *mirror.State, _ url.Values) report.Fleet { return report.NewFleet(s) }))
	reports.Handle("/api/node", serve(m, func(s *mirror.State, q url.Values) *report.Node { return report.NewNode(s, q.Get("name")) }))
	reports.Handle("/api/volumes", serve(m, func(s *mirror.State, q url.Values) report.Table { return report.NewTable(s, query(q)) }))
	reports.Handle("/api/volume", serve(m, func(s *mirror.State, q url.Values) *report.Volume { return report.NewVolume(s, q.Get("id")) }))
	reports.Handle("/api/operations", serve(m, func(s *mirror.State, _ url.Values) report.Operations { return report.NewOperations(s) }))

	files, _ := fs.Sub(embedded, "page") // It fails only for a malformed name.
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(files))
	mux.Handle("GET /api/", requireKey(key, reports))
	return isolate(mux)
}

func query(q url.Values) report.Query {
	page, _ := strconv.Atoi(q.Get("page")) // Anything but a number is the first page.
	return report.Query{Kind: q.Get("kind"), Search: q.Get("q"), Sort: q.Get("sort"), Page: page}
}

// serve answers with a view's report, unless the page already has that of the present state.
func serve[T any](m *mirror.Mirror, build func(*mirror.State, url.Values) T) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var frame *report.Frame[T]
		m.Read(func(s *mirror.State) {
			tag := fmt.Sprintf(`"%d"`, s.Revision)
			w.Header().Set("ETag", tag)
			if r.Header.Get("If-None-Match") != tag {
				frame = &report.Frame[T]{Header: report.NewHeader(s), View: build(s, r.URL.Query())}
			}
		})
		if frame == nil {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(frame) // It fails only if the browser has left.
	}
}
