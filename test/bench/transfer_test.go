package bench

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/test/cluster"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/noise"
)

var moveMiB = flag.Int64("move-mib", 4096, "the size of the thick volume in BenchmarkMove")

// createGap lets a transfer get back to its full speed between two creates.
const createGap = 100 * time.Millisecond

// fillDevice writes random bytes to a range of a device.
func fillDevice(b *testing.B, path string, offset, size int64) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	check(b, err)
	data, random := make([]byte, quantity.Mi), rand.NewPCG(rand.Uint64(), 0)
	for end := offset + size; offset < end; offset += quantity.Mi {
		noise.Fill(data, random)
		_, err := file.WriteAt(data, offset)
		check(b, err)
	}
	check(b, file.Sync())
	check(b, file.Close())
}

func createOn(c *cluster.Cluster, name, node string, size int64) *v1.Volume {
	return cluster.Call(c, c.CreateVolume, &v1.CreateVolumeRequest{Name: name, SizeBytes: size, Nodes: []string{node}, Block: true}).GetVolume()
}

func startMove(c *cluster.Cluster, name, node string) (operation string) {
	return cluster.Call(c, c.MoveVolumes, &v1.MoveVolumesRequest{Volumes: []string{name}, Node: node}).GetMoves()[0].GetOperation().GetId()
}

// reached reports whether a move is at one of some steps, or has succeeded.
func reached(b *testing.B, c *cluster.Cluster, operation string, steps ...string) bool {
	op := cluster.Call(c, c.GetOperation, &v1.GetOperationRequest{Id: operation}).GetOperation()
	if op.GetFinishTime() != nil && op.GetState() != api.OperationSucceeded {
		b.Fatalf("the move has failed: %v", op)
	}
	for _, step := range steps {
		if op.GetStep() == step {
			return true
		}
	}
	return op.GetFinishTime() != nil
}

// BenchmarkMove moves thick volumes of random bytes between two agents on loop devices.
func BenchmarkMove(b *testing.B) {
	size := *moveMiB * quantity.Mi
	disks := []string{host.Loop(b, 4*size), host.Loop(b, 4*size)}
	c := cluster.Start(b, cluster.Options{Processes: true})
	agents := []*cluster.Agent{c.AddReal("a", disks[0]), c.AddReal("b", disks[1])}
	c.Apply(thickSpec)
	c.WaitReady(2)
	// filled makes a volume on node a, and returns where it lies on its disk, in MiB.
	filled := func(name string, size int64) int64 {
		lv := createOn(c, name, "a", size).GetLogicalVolume()
		report := func(command, column, of string) string {
			return strings.TrimSpace(host.Run(b, "lvm", command, "--devices", disks[0], "--driverloaded", "n", "--noheadings", "--units", "b", "--nosuffix", "-o", column, of))
		}
		var first, start int64
		_, err := fmt.Sscanf(report("lvs", "devices", lv)+report("pvs", "pe_start", disks[0]), disks[0]+"(%d)%d", &first, &start)
		check(b, err)
		fillDevice(b, disks[0], start+first*4*quantity.Mi, size)
		return start/quantity.Mi + first*4
	}

	b.Run("one", func(b *testing.B) {
		at := filled("one", size)
		plain := timed(func() {
			host.Run(b, "bash", "-o", "pipefail", "-c",
				`dd if=$1 bs=1M skip=$2 count=$3 iflag=direct status=none | dd of=$4 bs=1M iflag=fullblock oflag=direct conv=fsync status=none`,
				"-", disks[0], strconv.FormatInt(at, 10), strconv.FormatInt(*moveMiB, 10), host.Loop(b, size))
		})
		var operation string
		ours := timed(func() {
			operation = startMove(c, "one", "b")
			c.Poll("the volume to be live", func() bool { return reached(b, c, operation, api.MoveCleaning) })
		})
		c.Poll("the move to end", func() bool { return reached(b, c, operation) })
		b.ReportMetric(0, "ns/op")
		reportTime(b, ours, "lvmplane")
		reportTime(b, plain, "plain")
		b.ReportMetric(float64(ours)/float64(plain), "x-plain")
	})

	count := 0
	create := func(agent *cluster.Agent) time.Duration {
		time.Sleep(createGap)
		count++
		return timed(func() { createOn(c, "small-"+strconv.Itoa(count), agent.Name, smallVolume) })
	}
	// beside measures creates and the agents' memory while some volumes are being moved.
	beside := func(b *testing.B, names ...string) {
		for _, name := range names {
			filled(name, size/2)
		}
		for _, agent := range agents { // so that no earlier move counts as idle memory
			agent.Stop()
			agent.Start()
		}
		c.WaitReady(2)
		var idle, busy [2][]time.Duration
		var before, most [2]float64
		for i, agent := range agents {
			for range singles {
				idle[i] = append(idle[i], create(agent))
			}
			before[i] = residentMiB(b, agent.PID())
		}
		var moves []string
		for _, name := range names {
			moves = append(moves, startMove(c, name, "b"))
		}
		copied := func(move string) bool { return reached(b, c, move, api.MoveCleaning) }
		for len(busy[0]) == 0 || !slices.ContainsFunc(moves, copied) {
			for i, agent := range agents {
				busy[i], most[i] = append(busy[i], create(agent)), max(most[i], residentMiB(b, agent.PID()))
			}
		}
		for _, move := range moves {
			c.Poll("the move to end", func() bool { return reached(b, c, move) })
		}
		b.ReportMetric(0, "ns/op")
		for i, side := range []string{"source", "target"} {
			b.ReportMetric(most[i]-before[i], side+"-more-MiB")
			reportTime(b, median(idle[i]), side+"-idle-create")
			b.ReportMetric(float64(median(busy[i]))/float64(median(idle[i])), side+"-create-x-idle")
		}
	}
	b.Run("beside-one", func(b *testing.B) { beside(b, "only") })
	b.Run("beside-two", func(b *testing.B) { beside(b, "first", "second") })
}
