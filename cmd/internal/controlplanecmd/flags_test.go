package controlplanecmd

import (
	"strings"
	"testing"
)

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"":                                          "--data-dir",
		"--data-dir d stray":                        "stray",
		"--data-dir d --node-timeout 0":             "--node-timeout",
		"--data-dir d --degraded-after -1s":         "--degraded-after",
		"--data-dir d --kept-delete-expiry 0":       "--kept-delete-expiry",
		"--data-dir d --lease 1500ms":               "--lease",
		"--data-dir d --pprof":                      "--http-endpoint",
		"--data-dir d --etcd-ca-file f":             "--etcd-endpoints",
		"--data-dir d --etcd-quota lots":            "--etcd-quota",
		"--data-dir d --etcd-peers a=h:1,a=h:2":     "--etcd-peers",
		"--data-dir d --etcd-peers a=https://h:238": "--etcd-peers",
		"--data-dir d --cluster-id a,b":             "--cluster-id",
		"--data-dir d --log-format xml":             "--log-format",
	} {
		if _, err := parseFlags(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error that names %s", args, err, want)
		}
	}
}

func TestAZeroIsNotTakenForTheDefault(t *testing.T) {
	o, err := parseFlags(strings.Fields("--data-dir d --degraded-after 0 --grace 0 --etcd-compact-interval 0"))
	if err != nil {
		t.Fatal(err)
	}
	if o.DegradedAfter != 1 || o.Grace != 1 || o.Etcd.CompactInterval >= 0 {
		t.Errorf("got %s, %s and %s", o.DegradedAfter, o.Grace, o.Etcd.CompactInterval)
	}
}
