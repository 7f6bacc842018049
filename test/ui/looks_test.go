//go:build browser

package ui_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

var (
	screenshots = flag.String("screenshots", "", "the `folder` for a picture of each view in each look")
	nodes       = flag.Int("nodes", 3, "how many nodes those pictures show")
)

// look is how a user has set up the browser.
type look struct {
	name  string
	width int64
	dark  bool
}

// eachLook shows each view of the sample in each look.
func (b *browser) eachLook(do func(look look, view string)) {
	b.t.Helper()
	for _, view := range []struct{ name, address, shown string }{
		{"overview", "overview", ".verdict"},
		{"nodes", "nodes", ".tools + .card [data-arrows]"},
		{"node", "node?name=node-2", ".column.thin"},
		{"sick-node", "node?name=node-3", ".layer.state-bad"},
		{"operations", "operations", `[data-key="Under way"]`},
		{"snapshots", "volumes?kind=snapshot", ".column-source"},
		{"volumes", "volumes", `[data-title="Backups"]`},
		{"volume", "", ".facts"},
	} {
		if view.address != "" {
			b.visit(view.address)
		} else {
			b.visit("volumes?q=shop/postgres-0")
			b.see("tbody tr:only-child", "shop/postgres-0")
			b.click("tbody a")
		}
		b.see(view.shown)
		for _, look := range []look{{"phone", 375, false}, {"dark", 1280, true}, {"light", 1280, false}} {
			b.emulate(look)
			do(look, view.name)
		}
	}
}

// TestScreenshots is for a person who has changed the page to look at.
func TestScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Skip("needs -screenshots")
	}
	s, b := startSystem(t, "--sample", "--nodes", strconv.Itoa(*nodes)), startBrowser(t)
	b.open(s.address)
	b.see(`[data-key="Fullest pools"]`, "full in")
	b.eachLook(func(look look, view string) {
		if err := os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%d-%s-%s.png", *nodes, view, look.name)), b.screenshot(), 0o644); err != nil {
			t.Fatal(err)
		}
	})
	b.checkLog(s.origin)
}
