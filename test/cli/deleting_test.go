package cli_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lvmplane/lvmplane/test/cluster"
)

func TestDescribeFindsWhatIsBeingDeleted(t *testing.T) {
	c, s := running(t, cluster.Options{}, thickSpec, disk)
	holdStep(t, c.Agents[0].Host, "zero")
	first := makeVolume(c, "db")
	s.run("volume delete db")
	s.says("describe volume db", first, "Deleting")
	s.fails("describe volume db --by-id", "no such volume")
	s.fails("describe volume other", "no such volume")

	second := makeVolume(c, "db")
	if text := s.run("describe volume db"); !strings.Contains(text, second) || strings.Contains(text, first) {
		t.Errorf("the volume that has the name must be the only one described:\n%s", text)
	}
	s.run("volume delete db")
	s.says("describe volume volume/db", first, second)
}

func TestTheStatusFlagsAnErasureThatNeedsConfirming(t *testing.T) {
	c, s := running(t, cluster.Options{Grace: time.Second}, thickSpec, disk)
	release := holdStep(t, c.Agents[0].Host, "zero")
	id := makeVolume(c, "db")
	s.run("volume delete db")
	s.says("status", "is healthy")

	replica := c.Replicas[0]
	replica.Restore = filepath.Join(t.TempDir(), "state")
	s.run("state save -f " + replica.Restore)
	replica.Wipe()
	replica.Start()
	c.Poll("the erasure has been given up", func() bool { return strings.Contains(s.run("get operations -o json"), "NeedsConfirming") })
	c.WaitReady(1)
	release()
	s.says("status", "1 delete stopped by a recovery, holding space until confirmed", "lvmplane get volumes --state Deleting")
	confirm := "volume delete --by-id " + id
	s.says("describe volume db", "lvmplane "+confirm)

	s.run(confirm)
	if text := s.run("status"); strings.Contains(text, "stopped by a recovery") {
		t.Errorf("it is still flagged:\n%s", text)
	}
}
