package backup_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/lvmplane/lvmplane/internal/backup"
	"github.com/lvmplane/lvmplane/internal/backup/fault"
	"github.com/lvmplane/lvmplane/internal/backup/s3"
	. "github.com/lvmplane/lvmplane/test/backuptest"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/s3test"
)

func TestAStoreThatKeepsRefusing(t *testing.T) {
	t.Parallel()
	proxy := s3test.Start(t, s3test.Rclone).Proxy(t)
	r := newRig(t, connect(t, proxy.Config()))
	r.touch(0)
	r.backUp("good")
	r.touch(1)
	for _, c := range []struct {
		suffix       string
		fault        s3test.Fault
		reason, word string
	}{
		{".pack", s3test.Refuse(http.StatusInsufficientStorage, "XMinioStorageFull"), fault.StoreFull, "full"},
		{".manifest", s3test.Refuse(http.StatusForbidden, "QuotaExceeded"), fault.StoreFull, "full"},
		{".pack", s3test.Refuse(http.StatusServiceUnavailable, "SlowDown"), fault.StoreUnreachable, "SlowDown"},
		{".pack", s3test.Cut(10), fault.StoreUnreachable, ".pack"},
		{".pack", s3test.Refuse(http.StatusForbidden, "AccessDenied"), fault.AccessDenied, "AccessDenied"},
		{".page", s3test.Refuse(http.StatusNotFound, "NoSuchBucket"), fault.BucketMissing, "does not exist"},
		{".pack", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			http.Redirect(w, r, "/elsewhere", http.StatusSeeOther)
		}, fault.StoreFailed, "303 See Other; check the endpoint"},
	} {
		proxy.Inject(func(w http.ResponseWriter, request *http.Request, server http.Handler) {
			if request.Method == http.MethodPut && strings.HasSuffix(request.URL.Path, c.suffix) {
				c.fault(w, request, server)
			} else {
				server.ServeHTTP(w, request)
			}
		})
		wantFault(t, r.try("bad"), c.reason, c.word, c.suffix)
		if listed := r.listed(); len(listed) != 1 {
			t.Fatalf("after a failed backup the store lists %v", listed)
		}
	}
	r.restoreAll()
}

func TestAServerWhoseDiskIsFull(t *testing.T) {
	t.Parallel()
	folder := host.NewFolder(t, 4*mi)
	r := newRig(t, connect(t, s3test.StartIn(t, s3test.Rclone, folder.Path).Config()))
	r.touch(0)
	r.backUp("good")
	r.volume.Write(r.random, 0, 6*mi)
	wantFault(t, r.try("large"), fault.StoreUnreachable, ".pack", "500")
	_, err := r.store.Delete(t.Context(), backup.Deletion{Ref: Ref("large"), Tombstone: true, Keep: r.ready, Fence: Leading})
	must(t, err)
	r.volume.Discard(mi, 8*mi)
	r.backUp("small")
	r.restoreAll()
}

func TestBadConfigs(t *testing.T) {
	for want, cfg := range map[string]s3.Config{
		"https://HOST":    {Endpoint: "s3.example.com"},
		"no user":         {Endpoint: "https://user:" + s3test.SecretAccessKey + "@s3.example.com"},
		"no path":         {Endpoint: "https://s3.example.com/volumes"},
		"insecure: true":  {Endpoint: "http://s3.example.com"},
		`bucket "a/b"`:    {Endpoint: "http://s3.example.com", Insecure: true, Bucket: "a/b"},
		"accessKeyID":     {Endpoint: "http://[::1]:9000", Bucket: "volumes", AccessKeyID: "\n", SecretAccessKey: "secret"},
		"holds no PEM":    {Endpoint: "http://localhost", Bucket: "volumes", AccessKeyID: "id", SecretAccessKey: "secret", CA: []byte("text")},
		`prefix "a/../b"`: {Endpoint: "http://localhost", Bucket: "volumes", AccessKeyID: "id", SecretAccessKey: "secret", Prefix: "a/../b"},
		`prefix "a//b"`:   {Endpoint: "http://localhost", Bucket: "volumes", AccessKeyID: "id", SecretAccessKey: "secret", Prefix: "a//b"},
	} {
		if _, err := s3.New(cfg); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), s3test.SecretAccessKey) {
			t.Errorf("%s: got %v, want %q and no secret", cfg.Endpoint, err, want)
		}
	}
}
