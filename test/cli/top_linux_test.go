package cli_test

import (
	"context"
	"encoding/json"
	"io"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli"
	"github.com/lvmplane/lvmplane/test/cluster"
)

func TestTop(t *testing.T) {
	c, s := running(t, cluster.Options{}, thinSpec)
	const top = "top --interval 100ms "
	s.prints(top, "No volumes in use found.")
	// The rates are so high that the figures are the same however long a sample takes.
	const million = 1 << 20
	load := func(node *cluster.Agent, req *v1.CreateVolumeRequest, rates *v1.IoRates) {
		req.Nodes = []string{node.Name}
		node.Host.SetLoad(cluster.Call(c, c.CreateVolume, req).GetVolume().GetId(), rates)
	}
	a, b := c.Agents[0], c.AddSimulated("b")
	c.WaitReady(2)
	load(a, &v1.CreateVolumeRequest{Name: "pvc-1", Claim: &v1.Claim{Namespace: "shop", Name: "db"}},
		&v1.IoRates{Read: &v1.IoRate{Iops: 2_500_000, BytesPerSecond: 12 * million, LatencySeconds: 0.0005}, InFlight: 3})
	load(b, &v1.CreateVolumeRequest{Name: "logs"}, &v1.IoRates{Write: &v1.IoRate{Iops: 1_500_000, BytesPerSecond: 300 * million, LatencySeconds: 0.02}})
	for _, name := range []string{"idle-1", "idle-2", "idle-3"} {
		load(a, &v1.CreateVolumeRequest{Name: name}, &v1.IoRates{})
	}
	makeVolume(c, "inactive")
	matches := func(line, pattern string) {
		t.Helper()
		if got := regexp.MustCompile(` +`).ReplaceAllString(s.run(line), " "); !regexp.MustCompile("^" + pattern + "$").MatchString(got) {
			t.Errorf("lvmplane %s printed:\n%swant:\n%s", line, got, pattern)
		}
	}
	const (
		header = "VOLUME NODE R/S W/S READ/S WRITE/S R-LAT W-LAT QUEUE\n"
		db     = `shop/db a 2[45]\d{5} 0 12Mi 0 0.50ms - 3` + "\n"
		logs   = `logs b 0 1[45]\d{5} 0 300Mi - 20ms 0` + "\n"
		idle   = `(idle-\d a 0 0 0 0 - - 0\n){3}`
	)
	matches(top, header+db+logs+idle)
	matches(top+"--sort-by throughput --limit 2 --no-headers", logs+db)
	matches(top+"shop/db --count 2", `(\n?\S+ \S+ 1 volume in use, from 1 node\n`+header+db+"){2}")
	s.prints(top+"--claim shop/ -o wide", "pvc-1")
	var document struct{ ActiveVolumes, SampledNodes int }
	if err := json.Unmarshal([]byte(s.run(top+"-o json")), &document); err != nil || document.ActiveVolumes != 5 || document.SampledNodes != 2 {
		t.Errorf("got %+v, %v", document, err)
	}
	s.fails(top+"typo", "no such volume")
	s.fails(top+"--node typo", `there is no node "typo"`)
	s.fails(top+"--sort-by size", "use one of iops")
	s.fails("top --interval 1h", "use 100ms to 30s")

	b.Stop()
	c.Poll("b is missed", func() bool { return strings.Contains(s.run(top), "Warning: no figures (agent not connected) from b\n") })
	s.fails(top+"logs", "no node gave figures")

	// The window has room for the summary, the warning, the header and two volumes.
	keyboard, terminal := openTerminal(t)
	if err := unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 8, Col: 50}); err != nil {
		t.Fatal(err)
	}
	ctx, interrupt := context.WithCancel(t.Context())
	j := &job{output: newOutput(), interrupt: interrupt, done: make(chan struct{})}
	go func() { _, _ = io.Copy(j, keyboard) }() // until the terminal is closed
	go func() {
		defer close(j.done)
		j.code = cli.Run(ctx, cli.Env{In: terminal, Out: terminal, Err: terminal, Getenv: func(name string) string { return s.vars[name] }}, strings.Fields(top))
	}()
	line := func(pattern string) string { return `\x1b\[K` + pattern + `\r\n` }
	frame := `\x1b\[H` + line(`.{19}   4 volumes in use, from 1 nod`) + line(`Read: .*`) + line(`Warning: .* from b`) + line("") +
		line(`VOLUME.{44}`) + line(`shop/db.{43}`) + line(`idle-1.{44}`) + `\x1b\[J`
	j.await(t, frame+frame)
	if code := j.stop(); code != 0 {
		t.Errorf("Ctrl-C gave exit %d", code)
	}
}
