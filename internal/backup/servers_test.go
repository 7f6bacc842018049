package backup_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/backup"
	"github.com/lvmplane/lvmplane/internal/backup/fault"
	"github.com/lvmplane/lvmplane/internal/backup/format"
	"github.com/lvmplane/lvmplane/internal/backup/s3"
	. "github.com/lvmplane/lvmplane/test/backuptest"
	"github.com/lvmplane/lvmplane/test/s3test"
)

func connect(t *testing.T, cfg s3.Config) *s3.Bucket {
	t.Helper()
	cfg.Prefix = cmp.Or(cfg.Prefix, t.Name())
	bucket, err := s3.New(cfg)
	must(t, err)
	t.Cleanup(bucket.Close)
	return bucket
}

func TestOnRealServers(t *testing.T) {
	t.Parallel()
	for _, kind := range []s3test.Kind{s3test.Rclone, s3test.SeaweedFS} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			server := s3test.Start(t, kind)
			for name, test := range map[string]func(*testing.T, *s3test.Server){
				"chain": testChain, "requests": testRequests, "access": testAccess, "damage": testDamage, "faults": testPassingFaults,
				"many packs": testManyPacks, "one manifest": testOneManifestForEachFence,
			} {
				t.Run(name, func(t *testing.T) { test(t, server) })
			}
		})
	}
}

// churn writes, discards and grows, around the volume's start, the border between two pages, and its end.
func (r *rig) churn() {
	span := 6 * mi
	if *long {
		span = 100 * mi
	}
	if r.random.IntN(3) == 0 {
		r.volume.Size += 512 * r.random.Int64N(span/512)
	}
	place := func() (offset, length int64) {
		start := []int64{0, format.PageBytes - span/2, r.volume.Size - span}[r.random.IntN(3)]
		return (start + r.random.Int64N(span)) / Block * Block, (1 + r.random.Int64N(span/4/Block)) * Block
	}
	for range r.random.IntN(4) {
		offset, length := place()
		r.volume.Write(r.random, offset, length)
	}
	for range r.random.IntN(3) {
		offset, length := place()
		r.volume.Discard(offset, 2*length)
	}
}

func testChain(t *testing.T, server *s3test.Server) {
	r := newRig(t, connect(t, server.Config()))
	r.volume = NewVolume(2*format.PageBytes - 4*mi)
	for i := range 20 {
		r.churn()
		parent := r.latest()
		if got := r.backUp(fmt.Sprint("b", i)).GetParentId(); got != parent {
			t.Fatalf("backup %d builds on %q, want %q", i, got, parent)
		}
		if i%3 == 2 {
			r.delete(r.ready[r.random.IntN(len(r.ready))])
		}
	}
	for range 5 {
		r.delete(r.ready[r.random.IntN(len(r.ready))])
	}
	other, err := backup.OpenReadOnly(t.Context(), r.bucket, Passphrase) // as another cluster's would be
	must(t, err)
	r.store = other
	r.restoreAll()
	for len(r.ready) > 0 {
		r.delete(r.ready[r.random.IntN(len(r.ready))])
	}
	if left := r.objects("", ""); len(left) > 0 {
		t.Errorf("all backups are deleted, and these are left: %v", left)
	}
}

func testRequests(t *testing.T, server *s3test.Server) {
	proxy := server.Proxy(t)
	r := newRig(t, connect(t, proxy.Config()))
	size := 64 * mi
	if *long {
		size = gi
	}
	r.volume = NewVolume(gi)
	r.volume.Write(r.random, 0, size)
	// check counts the requests for packs as if the volume were full.
	check := func(what string) {
		t.Helper()
		requests, total := proxy.Requests(), 0
		for _, n := range requests {
			total += n
		}
		packs := int(size / (32 * mi))
		t.Logf("%s of %d MiB: %v", what, size/mi, requests)
		if perGiB := total - packs + 32; perGiB > 50 || requests["LIST"] > 0 || total < packs {
			t.Errorf("%s takes %d requests for a GiB: %v", what, perGiB, requests)
		}
	}
	proxy.Requests()
	must(t, r.try("first"))
	check("a first backup")
	if packs := r.objects("first", ".pack"); int64(len(packs)) != size/(32*mi) {
		t.Errorf("%d MiB are in %d packs", size/mi, len(packs))
	}

	changed := max(size/100/mi, 1)
	for i := range changed {
		r.volume.Write(r.random, i*97*mi, mi)
	}
	proxy.Requests()
	must(t, r.try("second"))
	check("an increment")
	must(t, r.restore("second"))
	check("a restore")
	manifest, err := r.store.Read(t.Context(), Ref("second"))
	must(t, err)
	if c := manifest.GetContent(); c.GetReadBytes() != changed*mi || c.GetUploadedBytes() > changed*format.MaxSealedBytes || c.GetDataBytes() != size {
		t.Errorf("after a change of %d MiB: %v", changed, c)
	}
}

// testManyPacks leaves a volume in more packs than an increment may send requests.
func testManyPacks(t *testing.T, server *s3test.Server) {
	const packs = 60
	proxy := server.Proxy(t)
	r := newRig(t, connect(t, proxy.Config()))
	r.volume = NewVolume(gi)
	// Merging would take hundreds of increments and a GiB of data to get there, so this agent is told of none.
	for i := range int64(packs) {
		r.touch(i)
		id := fmt.Sprint("b", i)
		cfg := r.agent(r.store.BackupJob(Upload(id, r.latest())))
		ask := cfg.Ask
		cfg.Ask = func(ctx context.Context, request *agentv1.StoreRequest) (*agentv1.StoreResponse, error) {
			if request.GetPlanPage() != nil {
				return &agentv1.StoreResponse{}, nil
			}
			return ask(ctx, request)
		}
		must(t, r.tryWith(id, cfg))
	}

	for i, lose := range []bool{false, true} {
		if lose {
			must(t, r.bucket.Remove(t.Context(), r.objects("b50/", ".pack")[0]))
		}
		r.touch(packs + int64(i))
		proxy.Requests()
		id := fmt.Sprint("next", i)
		must(t, r.try(id))
		requests, total := proxy.Requests(), 0
		for _, n := range requests {
			total += n
		}
		t.Logf("an increment on %d packs: %v", packs, requests)
		if total > 50 || requests["LIST"] > 1 {
			t.Errorf("an increment takes %d requests for a GiB: %v", total, requests)
		}
		must(t, r.restore(id))
	}
}

func testOneManifestForEachFence(t *testing.T, server *s3test.Server) {
	proxy := server.Proxy(t)
	r := newRig(t, connect(t, proxy.Config()))
	r.patience = time.Hour
	var fences, refused atomic.Int64
	proxy.Inject(everyOther(http.MethodPut, ".manifest", s3test.Refuse(http.StatusGatewayTimeout, ""), &refused))
	upload := Upload("b1", "")
	upload.Fence = func(context.Context) error { fences.Add(1); return nil }
	must(t, r.tryWith("b1", r.agent(r.store.BackupJob(upload))))
	if refused.Load() != 1 || fences.Load() != 2 {
		t.Errorf("%d manifests were refused and one taken, after %d fences", refused.Load(), fences.Load())
	}
}

func testAccess(t *testing.T, server *s3test.Server) {
	good := server.TLSProxy(t).Config()
	r := newRig(t, connect(t, good))
	r.touch(1)
	r.backUp("b1")
	r.restoreAll()
	open := func(passphrase string, edit func(*s3.Config)) error {
		cfg := good
		edit(&cfg)
		_, err := backup.Open(t.Context(), connect(t, cfg), passphrase)
		return err
	}
	wantFault(t, open(Passphrase, func(c *s3.Config) { c.SecretAccessKey = "wrong" }), fault.AccessDenied, "403", "access key")
	wantFault(t, open(Passphrase, func(c *s3.Config) { c.AccessKeyID = "nobody" }), fault.AccessDenied, "403", "access key")
	wantFault(t, open(Passphrase, func(c *s3.Config) { c.Bucket = "absent" }), fault.BucketMissing, "absent", "does not exist")
	wantFault(t, open(Passphrase, func(c *s3.Config) { c.CA = nil }), fault.StoreUnreachable, "ca.crt")
	same := func(*s3.Config) {}
	wantFault(t, open("another", same), fault.WrongPassphrase, "passphrase")
	wantFault(t, open(" \n", same), fault.WrongPassphrase, "empty")
	for _, saved := range []string{"\xff\xfep\x00w\x00", "p\x00w\x00", "\x9c\xf1"} {
		wantFault(t, open(saved, func(c *s3.Config) { c.Prefix = t.Name() + "-new/" }), fault.WrongPassphrase, "not UTF-8")
	}
	must(t, open("\ufeff"+Passphrase+"\r\n", func(c *s3.Config) {
		c.Region, c.Prefix, c.Endpoint = "", "/"+t.Name()+"/", c.Endpoint+"/"
		c.AccessKeyID, c.SecretAccessKey = "\ufeff"+c.AccessKeyID+"\r\n", c.SecretAccessKey+"\n"
	}))

	must(t, r.bucket.Remove(t.Context(), format.MarkerName))
	wantFault(t, open("another", same), fault.WrongPassphrase, "passphrase")
	r.store = newRig(t, r.bucket).store
	r.touch(2)
	if parent := r.backUp("b2").GetParentId(); parent != "b1" {
		t.Errorf("once the marker has been written again, a backup builds on %q", parent)
	}
	r.restoreAll()
}

func testDamage(t *testing.T, server *s3test.Server) {
	r := newRig(t, connect(t, server.Config()))
	r.touch(0, 1)
	r.backUp("other")
	r.touch(0, 1)
	r.backUp("hurt")
	reset := r.checkpoint()
	for _, suffix := range []string{".manifest", ".page", ".pack"} {
		name, twin := r.objects("hurt", suffix)[0], r.get(r.objects("other", suffix)[0])
		data := r.get(name)
		altered := slices.Clone(data)
		altered[len(data)-20] ^= 1
		for how, spoilt := range map[string][]byte{"missing": nil, "empty": {}, "truncated": data[:len(data)-1], "altered": altered, "swapped": twin} {
			t.Logf("%s is %s", name, how)
			reason := fault.Damaged
			if spoilt != nil {
				r.put(name, spoilt)
			} else if must(t, r.bucket.Remove(t.Context(), name)); suffix == ".manifest" {
				reason = fault.NotFound
			}
			wantFault(t, r.restore("hurt"), reason, name)
			err := r.store.Verify(t.Context(), Ref("hurt"), nil)
			wantFault(t, err, reason, name)
			wantFault(t, r.store.Recheck(t.Context(), Ref("hurt"), backup.PackIn(err.Error())), reason, name)
			must(t, r.store.Recheck(t.Context(), Ref("other"), backup.PackIn(err.Error())))

			// The next backup does not inherit the damage. An agent that is told that the parent is unusable starts again without it.
			if err := r.try("next"); err != nil {
				wantFault(t, err, fault.ParentUnusable, name)
				must(t, r.tryWith("next", r.agent(r.store.BackupJob(Upload("next", "")))))
			}
			r.delete("hurt")
			r.restoreAll()
			reset()
		}
	}
}

// everyOther spoils the first of each two requests that have a method and a suffix.
func everyOther(method, suffix string, spoil s3test.Fault, spoilt *atomic.Int64) s3test.Fault {
	var seen atomic.Int64
	return func(w http.ResponseWriter, request *http.Request, server http.Handler) {
		if request.Method != method || !strings.HasSuffix(request.URL.Path, suffix) || seen.Add(1)%2 == 0 {
			server.ServeHTTP(w, request)
			return
		}
		spoilt.Add(1)
		spoil(w, request, server)
	}
}

func testPassingFaults(t *testing.T, server *s3test.Server) {
	proxy := server.Proxy(t)
	r := newRig(t, connect(t, proxy.Config()))
	r.patience = time.Hour
	throttle := s3test.Refuse(http.StatusServiceUnavailable, "SlowDown")
	swallow := func(http.ResponseWriter, *http.Request, http.Handler) {}
	for i, c := range []struct {
		method, suffix string
		fault          s3test.Fault
	}{
		{http.MethodPut, ".pack", throttle},
		{http.MethodPut, ".pack", s3test.Cut(Block + 100)},
		{http.MethodPut, ".pack", s3test.Cut(gi)}, // only the answer is lost
		{http.MethodPut, ".pack", s3test.Flip(100)},
		{http.MethodPut, ".page", swallow},
		{http.MethodPut, ".manifest", swallow},
		{http.MethodPut, ".manifest", s3test.Cut(60)},
		{http.MethodPut, ".manifest", s3test.Cut(gi)},
		{http.MethodGet, ".pack", s3test.Refuse(http.StatusTooManyRequests, "")},
		{http.MethodGet, ".pack", s3test.Cut(Block + 1000)},
		{http.MethodGet, ".page", s3test.Cut(60)},
	} {
		var spoilt atomic.Int64
		proxy.Inject(everyOther(c.method, c.suffix, c.fault, &spoilt))
		r.touch(0, 1, 2)
		id := fmt.Sprint("b", i)
		r.backUp(id)
		must(t, r.restore(id))
		if spoilt.Load() == 0 {
			t.Errorf("fault %d has met no request", i)
		}
	}
}
