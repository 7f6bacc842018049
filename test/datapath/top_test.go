//go:build guest

package datapath

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/port"
)

// testTop holds the metrics and `lvmplane top` to requests of a known size.
func testTop(t *testing.T, s *system) {
	endpoint := port.Reserve(t)
	s.agent.kill()
	s.agent.args = []string{"--http-endpoint", endpoint, "--volume-metrics"}
	s.agent.start(t)
	s.agent.args = nil
	s.awaitReady(t)
	c := s.use(t, &claim{name: "written", class: "thick", kind: block, size: 8 * mi})

	shell(t, `dd if=/dev/zero of=$1 bs=16k count=25 oflag=direct status=none`, c.path(pod))
	metrics := host.Run(t, "curl", "-fsS", "--noproxy", "*", "http://"+endpoint+"/metrics")
	labels := `\{.*direction="write".*volume_id="` + c.id + `"\} `
	wantText(t, metrics, `lvmplane_volume_io_requests_total`+labels+`25\n`)
	wantText(t, metrics, `lvmplane_volume_io_bytes_total`+labels+`409600\n`)

	ctx, stop := context.WithCancel(t.Context())
	reader := exec.CommandContext(ctx, "bash", "-c", `while dd if=$0 of=/dev/null bs=64k iflag=direct status=none && [[ ! -e $1 ]]; do :; done`, c.path(pod), s.dir+"/enough")
	reader.Cancel = func() error { return os.WriteFile(s.dir+"/enough", nil, 0o600) } // A kill would leave dd with the volume open.
	must(t, reader.Start())
	defer func() { stop(); _ = reader.Wait() }() // It reports the cancellation.
	await(t, "top shows the reads", func(context.Context) error {
		var sample v1.SampleIoResponse
		must(t, protojson.Unmarshal([]byte(s.cli(t, "", "top --interval 1s -o json")), &sample))
		if len(sample.GetVolumes()) == 0 {
			return fmt.Errorf("it shows %v", &sample)
		}
		first := sample.GetVolumes()[0]
		read := first.GetRates().GetRead()
		// The kernel counts a request's bytes when it starts, or in later versions when it ends.
		if size := read.GetBytesPerSecond() / read.GetIops(); first.GetId() != c.id || !(size > 60<<10 && size < 68<<10) ||
			read.GetLatencySeconds() <= 0 || first.GetRates().GetWrite().GetIops() != 0 {
			return fmt.Errorf("it shows %v", &sample)
		}
		t.Logf("top shows %v", first)
		return nil
	})
}
