//go:build browser

package ui_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/lvmplane/lvmplane/test/host"
)

// browser is one tab of a Chromium that can reach only loopback. An exception in its page fails the test.
type browser struct {
	t   *testing.T
	tab context.Context
	// logged has what the browser itself has complained of, such as a breach of the Content-Security-Policy.
	logged *sync.Map
}

func startBrowser(t *testing.T) *browser {
	t.Helper()
	program, err := exec.LookPath("chromium")
	if err != nil {
		host.Lacks(t, "needs chromium")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.DisableGPU,
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // Chromium does not start as root without it.
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	var listeners sync.WaitGroup
	t.Cleanup(listeners.Wait)
	process, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	tab, closeTab := chromedp.NewContext(process)
	t.Cleanup(closeTab)
	if err := chromedp.Do(tab); err != nil {
		t.Fatal(err)
	}
	b := &browser{t, tab, &sync.Map{}}
	exceptions, entries := chromedp.Events(tab, runtime.ExceptionThrown), chromedp.Events(tab, log.EntryAdded)
	listeners.Go(func() {
		for event, err := range exceptions {
			if err == nil {
				details, _ := json.Marshal(event.ExceptionDetails) // It came as JSON.
				t.Errorf("the page has thrown %s", details)
			}
		}
	})
	listeners.Go(func() {
		for event, err := range entries {
			if err == nil {
				b.logged.Store(event.Entry.Text+" "+event.Entry.URL, true)
			}
		}
	})
	b.emulate(look{width: 1280})
	return b
}

// step runs a subtest in the same tab. Steps build on each other, so the first that fails ends the test.
func (b *browser) step(name string, do func(*browser)) {
	b.t.Helper()
	if !b.t.Run(name, func(t *testing.T) { do(&browser{t, b.tab, b.logged}) }) {
		b.t.FailNow()
	}
}

func act[T any](b *browser, what string, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.tab, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		text, _ := chromedp.Run(b.tab, chromedp.Evaluate[string](`location.href + "\n" + document.body.innerText.slice(0, 4000)`)) // The first error says more.
		b.t.Fatalf("%s: %v, at %s", what, err, text)
	}
	return result
}

// eval runs the body of an async function in the page.
func eval[T any](b *browser, body string) T {
	b.t.Helper()
	return act(b, body, chromedp.Evaluate[T]("(async () => {"+body+"})()", func(p *runtime.EvaluateParams) { p.AwaitPromise = new(true) }))
}

// open loads a page afresh.
func (b *browser) open(address string) {
	b.t.Helper()
	act(b, address, chromedp.Steps(chromedp.Navigate("about:blank"), chromedp.Navigate(address)))
}

// visit goes to a view, as a link would.
func (b *browser) visit(view string) {
	b.t.Helper()
	b.paste("#/" + view)
}

// paste changes the address of the page that is open, and returns once the page has seen that.
func (b *browser) paste(address string) {
	b.t.Helper()
	eval[chromedp.Void](b, fmt.Sprintf(`const old = location.href; location.href = %q;
		if (location.href !== old) await new Promise((seen) => addEventListener("hashchange", seen, {once: true}));`, address))
}

// await waits until an expression is true.
func (b *browser) await(condition string) {
	b.t.Helper()
	eval[chromedp.Void](b, fmt.Sprintf(`while (!(%s)) await new Promise((changed) => setTimeout(changed, 50));`, condition))
}

// awaitChange waits until an expression has had two values.
func (b *browser) awaitChange(expression string) {
	b.t.Helper()
	eval[chromedp.Void](b, `window.values = new Set();`)
	b.await(fmt.Sprintf(`[...values.add(%s)].filter(Boolean).length > 1`, expression))
}

// see waits until some element that matches a selector has all the texts.
func (b *browser) see(selector string, texts ...string) {
	b.t.Helper()
	list, _ := json.Marshal(append([]string{""}, texts...)) // Strings always can be.
	b.await(fmt.Sprintf(`[...document.querySelectorAll(%q)].some((e) => %s.every((text) => e.textContent.includes(text)))`, selector, list))
}

func (b *browser) click(selector string) {
	b.t.Helper()
	b.see(selector)
	eval[chromedp.Void](b, fmt.Sprintf(`document.querySelector(%q).click();`, selector))
}

func (b *browser) press(keys string) {
	b.t.Helper()
	act(b, "press "+keys, chromedp.KeyEvent(keys))
}

// tabTo presses Tab until the focus is on a link whose label or text starts so.
func (b *browser) tabTo(name string) {
	b.t.Helper()
	const most = 40
	for range most {
		b.press(kb.Tab)
		if eval[bool](b, fmt.Sprintf(`const e = document.activeElement; return e.matches("a:focus-visible") && (e.ariaLabel ?? e.textContent).startsWith(%q);`, name)) {
			return
		}
	}
	b.t.Fatalf("%d presses of Tab do not reach %q", most, name)
}

func (b *browser) emulate(l look) {
	b.t.Helper()
	scheme := "light"
	if l.dark {
		scheme = "dark"
	}
	act(b, "resize", chromedp.EmulateViewport(l.width, 800))
	if _, err := chromedp.Call(b.tab, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	}); err != nil {
		b.t.Fatal(err)
	}
	eval[chromedp.Void](b, `await new Promise(requestAnimationFrame);`)
}

func (b *browser) screenshot() []byte {
	b.t.Helper()
	return act(b, "screenshot", chromedp.FullScreenshot(100))
}

// checkLog fails if the browser has refused or missed anything, or has loaded anything from elsewhere.
func (b *browser) checkLog(origin string) {
	b.t.Helper()
	for text := range b.logged.Range {
		b.t.Errorf("the browser has logged: %s", text)
	}
	origins := eval[[]string](b, `return [...new Set(performance.getEntriesByType("resource").map((entry) => new URL(entry.name).origin))];`)
	if len(origins) != 1 || origins[0] != origin {
		b.t.Errorf("the page has loaded from %q", origins)
	}
}
