//go:build guest

package loop_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/kubelet"
)

// hangOnce puts a script in front of a program. After arm, its next run does something and then hangs until it is killed.
func hangOnce(t *testing.T, program, first string) (arm func(), hanging func(Seen) bool) {
	dir := t.TempDir()
	script := fmt.Sprintf("#!/bin/sh\nif [ -e %[1]s/armed ]; then %[2]s; mv %[1]s/armed %[1]s/hanging; exec sleep 1d; fi\nexec %[3]s \"$@\"\n",
		dir, first, host.Run(t, "sh", "-c", `command -v "$0"`, program))
	check(t, os.WriteFile(filepath.Join(dir, program), []byte(script), 0o755))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return func() { check(t, os.WriteFile(dir+"/armed", nil, 0o600)) }, func(Seen) bool { return os.Remove(dir+"/hanging") == nil }
}

// poolUse returns what the kernel says a pool holds, and where its metadata snapshot is.
func (m *thinMachine) poolUse() (bytes int64, snapshot string) {
	m.t.Helper()
	status := strings.Fields(host.Run(m.t, "dmsetup", "status", m.target))
	_, err := fmt.Sscanf(status[5], "%d/", &bytes)
	check(m.t, err)
	return bytes * m.g.GetThinPool().GetChunkBytes(), status[6]
}

// measured restarts the agent, which spares the test the rest between two measurements, and waits for all the figures.
func (m *thinMachine) measured(mounted ...string) Seen {
	m.t.Helper()
	m.restart()
	return m.Await("the figures", func(s Seen) bool {
		for _, id := range mounted {
			if s.Volumes[id].GetSpace().GetFilesystem() == nil {
				return false
			}
		}
		return s.Group("c").GetThinPool().GetMeasureTime() != nil
	})
}

func TestGuestSpace(t *testing.T) {
	host.NeedGuest(t)
	armThinLs, thinLsHangs := hangOnce(t, "thin_ls", `for device; do :; done; exec 3<"$device"`)
	armTrim, trimHangs := hangOnce(t, "fstrim", `cd "$1"`)
	m := bootPool(t, Thin("c", 100), "backups1")
	m.Config.ScanInterval = 12 * time.Second

	volumes := map[string]kubelet.Volume{}
	kept := bytes.Repeat([]byte("kept"), 1<<18)
	write := func(id, name string, data []byte) {
		check(t, os.WriteFile(filepath.Join(m.dir, id, name), data, 0o600))
	}
	for id, size := range map[string]int64{"ext4": 64 * mi, "xfs": 320 * mi, "btrfs": 256 * mi} {
		order := Create(m.g, id, size)
		order.GetCreate().GetIdentity().FsType, order.GetCreate().GetIdentity().Encrypted = id, id == "xfs"
		m.Do(order)
		volumes[id] = kubelet.Volume{Node: m.csi, ID: id, StagingPath: filepath.Join(m.dir, id), Capability: kubelet.Capability(id), Secrets: map[string]string{"passphrase": "open"}}
		check(t, volumes[id].Stage(t.Context()))
		t.Cleanup(func() { _ = syscall.Unmount(volumes[id].StagingPath, syscall.MNT_DETACH) }) // if it is still staged
		write(id, "kept", kept)
		write(id, "litter", bytes.Repeat(kept, 6))
	}
	m.Do(Create(m.g, "block", 8*mi))
	tenant := fill(t, m.stage("block"), 2*mi)
	m.Do(Copy(m.g, "monday", "ext4", 0))
	check(t, os.WriteFile(m.dir+"/ext4/new", bytes.Repeat(kept, 3), 0o600))
	host.Run(t, "dd", "if=/dev/zero", "of="+m.dir+"/ext4/litter", "bs=1M", "count=2", "conv=notrunc", "status=none")
	// A read-only file system has finished its work in the background, so the figures stand still.
	remount := func(mode string) {
		for id := range volumes {
			host.Run(t, "mount", "-o", "remount,"+mode, filepath.Join(m.dir, id))
		}
	}
	remount("ro")

	t.Log("the figures agree with thin_ls and df")
	seen := m.measured("ext4", "xfs", "btrfs")
	m.Stop()
	m.message("reserve_metadata_snap")
	listing := host.Run(t, "thin_ls", "-m", "--no-headers", "-o", "DEV,MAPPED_BYTES,EXCLUSIVE_BYTES", m.device(m.g.GetThinPool().GetName()+"_tmeta"))
	m.message("release_metadata_snap")
	t.Logf("thin_ls says:\n%s", listing)
	listed := map[string]string{}
	for line := range strings.Lines(listing) {
		listed[strings.Fields(line)[0]] = strings.Join(strings.Fields(line)[1:], " ")
	}
	for line := range strings.Lines(m.lvm("lvs", "--noheadings", "--select", "segtype=thin", "-o", "lv_name,thin_id")) {
		id, space := strings.Fields(line)[0], seen.Volumes[strings.Fields(line)[0]].GetSpace()
		equal(t, "the figures of "+id, fmt.Sprint(space.GetMappedBytes(), space.GetExclusiveBytes()), listed[strings.Fields(line)[1]])
		delete(listed, strings.Fields(line)[1])
		if _, mounted := volumes[id]; !mounted {
			equal(t, "the file system of "+id, space.GetFilesystem(), nil)
			continue
		}
		use, df := space.GetFilesystem(), strings.Fields(host.Run(t, "df", "-B1", "--output=size,used,avail", filepath.Join(m.dir, id)))
		equal(t, "the file system of "+id, fmt.Sprint(use.GetSizeBytes(), use.GetUsedBytes(), use.GetAvailableBytes()), strings.Join(df[3:], " "))
	}
	equal(t, "the devices that were not compared", len(listed), 0)

	t.Log("a measurement gives way to the copy engine, to the agent's end and to a delete, which frees what was predicted")
	released := func() {
		t.Helper()
		_, snapshot := m.poolUse()
		equal(t, "the metadata snapshot", snapshot, "-")
	}
	hang := func() {
		armThinLs()
		m.restart()
		m.Await("thin_ls to hang", thinLsHangs)
	}
	hang()
	answer := m.Ask(&agentv1.Query{Question: &agentv1.Query_Sendable{Sendable: &agentv1.SendableQuery{VgUuid: m.g.GetUuid(), Members: []string{"monday"}}}})
	equal(t, "what thin_delta finds in the snapshot", answer.GetSendable().GetCopyBytes(), seen.Volumes["monday"].GetSpace().GetMappedBytes())
	hang()
	m.Stop()
	released()
	hang()
	before, _ := m.poolUse()
	m.Do(Delete(m.g, "monday"))
	m.Stop()
	released()
	after, _ := m.poolUse()
	predicted := seen.Volumes["monday"].GetSpace().GetExclusiveBytes()
	t.Logf("the snapshot was to free %d bytes, and freed %d", predicted, before-after)
	if before-after != predicted || predicted < 2*mi {
		t.Errorf("the delete freed %d bytes, and %d were predicted", before-after, predicted)
	}

	t.Log("a trim gives the space of deleted files back, and keeps all else")
	remount("rw")
	for id := range volumes {
		check(t, os.Remove(filepath.Join(m.dir, id, "litter")))
	}
	remount("ro")
	m.restart()
	trim := func() *v1.PoolStatus {
		equal(t, "the refusal", m.Ask(&agentv1.Query{Question: &agentv1.Query_TrimClass{}}).GetProblem(), nil)
		return m.AwaitGroup("c", "the trims", func(g *agentv1.Group) bool { return g.GetThinPool().GetTrimsPending() == 0 }).GetThinPool()
	}
	equal(t, "when a read-only file system or a block volume was trimmed", trim().GetTrimTime(), nil)
	remount("rw")
	before, _ = m.poolUse()
	pool := trim()
	t.Logf("the pool held %d bytes, and holds %d after the trims", before, pool.GetUsedBytes())
	if before-pool.GetUsedBytes() < 15*mi || len(pool.GetWarnings()) > 0 {
		t.Errorf("the pool held %d bytes, and after the trims is {%v}", before, pool)
	}
	trimmed := m.measured()
	mapped := func(s Seen, id string) int64 { return s.Volumes[id].GetSpace().GetMappedBytes() }
	check(t, os.WriteFile("/proc/sys/vm/drop_caches", []byte("1"), 0o200))
	for id := range volumes {
		data, err := os.ReadFile(filepath.Join(m.dir, id, "kept"))
		if check(t, err); !bytes.Equal(data, kept) || mapped(seen, id)-mapped(trimmed, id) < 5*mi {
			t.Errorf("%s has lost data, or its mapped bytes went only from %d to %d", id, mapped(seen, id), mapped(trimmed, id))
		}
	}
	equal(t, "what the block volume has mapped", mapped(trimmed, "block"), mapped(seen, "block"))
	tenant.verify("after the trims", filepath.Join(m.dir, "block", "device"))

	t.Log("a trim by the clock gives way to an unstage")
	check(t, volumes["xfs"].Unstage(t.Context()))
	check(t, volumes["btrfs"].Unstage(t.Context()))
	armTrim()
	m.Configure(func(c *agentv1.Config) { c.Groups[0].TrimSeconds = 1 })
	m.Await("fstrim to hang", trimHangs)
	check(t, volumes["ext4"].Unstage(t.Context()))
	m.unstage("block")
	m.Await("the file systems' use to be unknown", func(s Seen) bool { return s.Volumes["ext4"].GetSpace().GetFilesystem() == nil })
}
