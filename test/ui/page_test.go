//go:build browser

package ui_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
)

func TestBrowserShowsTheSample(t *testing.T) {
	s, b := startSystem(t, "--sample"), startBrowser(t)
	b.open(s.address)

	b.step("health, and what to do", func(b *browser) {
		b.see(".problems", "the thin pool of class thin is", "Next: add a disk")
		b.see(".problems code", "lvmplane node remove node-3")
		b.see(".node-card.state-good", "node-1")
		b.see(".node-card.state-warn", "node-2", "Needs attention")
		b.see(".node-card.state-bad", "node-3", "Not ready")
		b.see(`[data-key="Space by namespace"]`, "shop", "GiB")
		b.await(`location.hash === "#/overview" && document.cookie === ""`)
	})
	b.step("a node as one picture", func(b *browser) {
		b.click(`.node-card[data-key="node-2"]`)
		b.see(".column.thin", "/dev/sim/disk-1", "Volume group of class thin", "Thin pool", "postgres-1", "Filling by", "full in")
		b.see(".column.thick", "/dev/sim/disk-2", "kafka-1")
		b.see(".spare", "/dev/sim/disk-3", "Available")
		b.await(`document.querySelectorAll(".treemap .snapshot[aria-label*='Only it holds']").length >= 3`)
		b.visit("node?name=node-3")
		b.see(".column.thick", "Absent", "Missing")
	})
	b.step("from the table to a volume, by keyboard", func(b *browser) {
		b.visit("volumes")
		b.see("tbody", "streams/kafka-2")
		b.press("/postgres node:node-1")
		b.await(`document.querySelectorAll("tbody tr").length === 1`)
		b.see(`td[data-title="Backups"]`, "1")
		b.see(`td[data-title="File system"]`, "%")
		b.tabTo("shop/postgres-0")
		b.press(kb.Enter)
		b.see(`[data-key="Snapshots"]`, "postgres-0-nightly", "postgres-0-before-upgrade")
		b.see(`[data-key="Backups"]`, "postgres-0-weekly", "Ready")
	})
	b.step("sorting", func(b *browser) {
		b.visit("volumes?q=class:thin")
		b.see("tbody")
		b.tabTo("Used")
		b.press(kb.Enter)
		b.see("tbody tr:first-child", "node-2")
		b.see(`th[aria-sort="descending"] :focus`, "Used")
	})
	b.step("operations and their progress", func(b *browser) {
		b.visit("operations")
		b.see(`[data-key="Under way"] li`, "Move volume sample-archive", "node-1 → node-2")
		b.see(".steps:has([aria-current])", "Copying", "Cleaning")
		b.see(`[data-key="Finished lately"] li`, "Back up volume", "Succeeded")
		b.awaitChange(`document.querySelector("[role=progressbar][aria-valuetext$='of 4 GiB']")?.ariaValueNow`)
	})
	b.step("names stay text", func(b *browser) {
		const name = `<img src=x onerror="document.title=1"> & <b>%2F#?</b>`
		b.visit("volumes?q=onerror")
		b.see(".empty", "No volume matches the search.")
		s.run(b.t, "volume", "create", name, "--size", "1Gi", "--node", "node-1")
		b.see("tbody a", name)
		b.click("tbody a")
		b.see("h1", name)
		b.await(`document.querySelector("main img, h1 b") === null`)
	})
	b.step("light, dark and at phone width", func(b *browser) {
		s.run(b.t, "volume", "create", strings.Repeat("a", 128), "--size", "1Gi", "--node", "node-1")
		b.eachLook(func(look look, _ string) {
			b.await(`document.documentElement.scrollWidth <= document.documentElement.clientWidth`)
			b.await(fmt.Sprintf(`parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 128 === %t`, look.dark))
		})
	})
	b.checkLog(s.origin)
}

func TestBrowserSaysWhatIsEmptyOrLost(t *testing.T) {
	s, b := startSystem(t, "--nodes", "101"), startBrowser(t)

	b.step("no key", func(b *browser) {
		b.open(s.origin)
		b.see("#notices", "This page needs its key.")
		b.await(`document.querySelector("main").textContent === ""`)
		b.open(s.address)
		b.see("h1", "The cluster is healthy")
	})
	b.step("a page on another port", func(b *browser) {
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!doctype html><h1>Other</h1>") }))
		defer other.Close()
		b.open(other.URL)
		b.see("h1", "Other")
		b.await(`localStorage.length === 0 && document.cookie === ""`)
		b.await(fmt.Sprintf(`await fetch(%q, {credentials: "include"}).then(() => false, () => true)`, s.origin+"/api/nodes"))
		b.open(s.origin)
		b.see("h1", "The cluster is healthy")
	})
	b.step("empty lists", func(b *browser) {
		for view, text := range map[string]string{
			"volumes": "No volumes yet.", "volumes?kind=snapshot": "No snapshots yet.", "volumes?kind=backup": "No backups yet.",
			"operations": "Nothing is under way.", "nodes?q=zzz": "No node matches", "node?name=zzz": "There is no such node.", "volume?id=zzz": "There is no such volume.",
		} {
			b.visit(view)
			b.see(".empty", text)
		}
	})
	b.step("a large map, by keyboard", func(b *browser) {
		b.visit("nodes")
		b.await(`document.querySelectorAll("a.square").length === 101`)
		b.tabTo("node-1:")
		b.press(kb.ArrowDown + kb.ArrowRight + kb.ArrowUp)
		b.see("#tip", "node-2: Ready")
		s.run(b.t, "node", "cordon", "node-2")
		b.await(`document.activeElement.matches(".square.state-idle")`)
		b.see(".legend", "Cordoned: 1 node")
		b.press(kb.End + kb.Enter)
		b.see("h1", "node-101")
	})
	b.step("lvmplane ui stops, and starts again", func(b *browser) {
		s.stopUI()
		b.see("#notices", "The connection to lvmplane ui is lost.")
		b.see("main.stale h1", "node-101")
	})
	s.startUI(t, strings.TrimPrefix(s.origin, "http://"))
	b.see("#notices", "This page needs its key.")
	b.paste(s.address)
	b.see(".connection", "Live")
	b.step("the control plane stops", func(b *browser) {
		b.see("h1", "The cluster is")
		s.stopDev()
		b.see("#notices", "The connection to the control plane is lost.")
		b.see(".connection", "Not connected")
	})
}
