package spec_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/spec"
)

func validate(text string) error { return spec.Validate(must(spec.Read([]byte(text)))) }

// table checks that each input has the one problem given, below a field, or none for "".
func table(t *testing.T, format, below string, cases map[string]string) {
	t.Helper()
	for input, want := range cases {
		t.Run(input, func(t *testing.T) {
			if err := validate(fmt.Sprintf(format, input)); want == "" {
				wantProblems(t, err)
			} else {
				wantProblems(t, err, below+want)
			}
		})
	}
}

func TestTopLevel(t *testing.T) {
	table(t, "{%s, deviceClasses: [{name: a, devices: [{match: {}}]}]}", "", map[string]string{
		"managementState: Unmanaged":    "",
		"managementState: Remove":       `managementState: "Remove" is not supported; did you mean "Removed"?`,
		"toleratedUnavailableNodes: -1": "toleratedUnavailableNodes: -1 is negative",
		"maxUnavailable: 3":             "",
		"maxUnavailable: 100%":          "",
		"maxUnavailable: 0":             "maxUnavailable: ",
		"maxUnavailable: 101%":          "maxUnavailable: ",
	})
	wantProblems(t, validate("{}"), "deviceClasses: required")
	wantProblems(t, spec.Validate(nil), "deviceClasses: required")
	wantProblems(t, validate("managementState: Removed"))
	table(t, "deviceClasses: [{name: %q, devices: [{match: {}}]}]", "deviceClasses[0].name: ", map[string]string{
		"a-1": "", "": "required", "Fast": `"Fast" is not a DNS label`, "-f": `"-f" is not`, "../x": `"../x" is not`, strings.Repeat("a", 64): `"aaa`,
	})
}

func TestClass(t *testing.T) {
	table(t, "deviceClasses: [{name: a, devices: [{match: {}}], %s}]", "deviceClasses[0].", map[string]string{
		"fsType: zfs":                                                          `fsType: "zfs" is not supported`,
		"spare: -1Gi":                                                          `spare: "-1Gi" is negative`,
		"deleteLostClaimsAfter: 2d":                                            `deleteLostClaimsAfter: "2d" is not a duration`,
		"deleteLostClaimsAfter: 0":                                             `deleteLostClaimsAfter: "0" is not a duration above zero`,
		"thinPool: {sizePercent: 9}":                                           "thinPool.sizePercent: 9 is not from 10 to 100",
		"thinPool: {overprovisionRatio: 101}":                                  "thinPool.overprovisionRatio: 101 is not from 1 to 100",
		"thinPool: {chunkSize: 100Ki}":                                         "thinPool.chunkSize: ",
		"thinPool: {trimInterval: 7d}":                                         `thinPool.trimInterval: "7d" is neither Never nor a duration`,
		"thinPool: {trimInterval: 59s}":                                        "thinPool.trimInterval: ",
		"thinPool: {trimInterval: Never}":                                      "",
		"thinPool: {chunkSize: 2Gi}":                                           "thinPool.chunkSize: ",
		"thinPool: {metadataSize: 17Gi}":                                       "thinPool.metadataSize: ",
		"thinPool: {existing: pool}":                                           "devices[0]: needs a volumeGroup",
		"thinPool: {}, layout: {type: raid6}":                                  "",
		"layout: {type: raid0}":                                                `layout.type: "raid0" is not supported`,
		"layout: {stripes: 2}":                                                 "layout.stripes: type linear has no stripes",
		"layout: {type: raid6, stripes: 2}":                                    "layout.stripes: type raid6 needs at least 3, not 2",
		"layout: {type: raid10, stripes: 33}":                                  "layout.stripes: raid10 with 33 stripes needs 66 disks; the limit is 64",
		"layout: {type: raid5, mirrors: 1}":                                    "layout.mirrors: type raid5 has no mirrors",
		"layout: {type: raid10, mirrors: 2}":                                   "layout.mirrors: lvm2's raid10 has exactly 1 mirror",
		"layout: {type: raid1, mirrors: -1}":                                   "layout.mirrors: -1 is not from 1 to 9",
		"layout: {type: raid1, stripeSize: 64Ki}":                              "layout.stripeSize: type raid1 has no stripes",
		"layout: {type: striped, stripeSize: 96Ki}":                            `layout.stripeSize: "96Ki" is not a power of two`,
		"storageClasses: [{name: a.b}, {name: other}]":                         "",
		"storageClasses: [{}]":                                                 "storageClasses[0].name: required",
		"storageClasses: [{name: A}]":                                          `storageClasses[0].name: "A" is not a Kubernetes name`,
		"storageClasses: [{name: a}, {name: a}]":                               `storageClasses[1].name: duplicate StorageClass "a"`,
		"storageClasses: [{name: a, default: true}, {name: b, default: true}]": "storageClasses[1].default: only one",
		"storageClasses: [{name: a, reclaimPolicy: Recycle}]":                  "storageClasses[0].reclaimPolicy: ",
		"storageClasses: [{name: a, volumeBindingMode: Later}]":                "storageClasses[0].volumeBindingMode: ",
		"storageClasses: [{name: a, mountOptions: [--bind]}]":                  "storageClasses[0].mountOptions[0]: ",
		"storageClasses: [{name: a, labels: {tier: a b}}]":                     "storageClasses[0].labels.tier: ",
	})
	table(t, "deviceClasses: [{name: a, devices: [{volumeGroup: vg}], %s}]", "deviceClasses[0].", map[string]string{
		"thinPool: {existing: pool, overprovisionRatio: 2}": "",
		"thinPool: {existing: vg/pool}":                     `thinPool.existing: "vg/pool" is not an LVM name`,
		"thinPool: {existing: pool, sizePercent: 50}":       "thinPool.sizePercent: has no effect",
		"thinPool: {existing: pool}, layout: {type: raid1}": "layout: has no effect",
	})
	wantProblems(t, validate("deviceClasses: [{name: a, devices: [{match: {}}]}, {name: b, devices: [{volumeGroup: vg}], storageClasses: [{name: lvmplane-a}]}]"),
		`deviceClasses[1].storageClasses[0].name: duplicate StorageClass "lvmplane-a", also in class "a"`)
}

func TestParameters(t *testing.T) {
	const secret = "csi.storage.k8s.io/node-stage-secret-name"
	table(t, "deviceClasses: [{name: a, devices: [{match: {}}], storageClasses: [{name: s, parameters: {%s}}]}]", "deviceClasses[0].storageClasses[0].parameters.", map[string]string{
		"lvmplane.io/device-class: a, lvmplane.io/write-iops: 100, lvmplane.io/read-bandwidth: 50Mi": "",
		"lvmplane.io/encrypted: true, " + secret + ": key, " + secret + "space: ns":                  "",

		"lvmplane.io/device-class: b":      `lvmplane.io/device-class: "b" is not the class`,
		"lvmplane.io/encrypt: true":        `lvmplane.io/encrypt: unknown parameter; did you mean "lvmplane.io/encrypted"?`,
		"lvmplane.io/encrypted: true":      "lvmplane.io/encrypted: needs " + secret,
		"lvmplane.io/encrypted: please":    `lvmplane.io/encrypted: "please" is not supported`,
		"lvmplane.io/read-iops: -1":        `lvmplane.io/read-iops: "-1" is not a whole number`,
		"lvmplane.io/write-bandwidth: 5MB": `lvmplane.io/write-bandwidth: "5MB" is not a size`,
		"lvmplane.io/grow-limit: 5GB":      `lvmplane.io/grow-limit: "5GB" is not a size`,
		"lvmplane.io/grow-step: 10%":       "lvmplane.io/grow-step: needs lvmplane.io/grow-limit too",
		"csi.storage.k8s.io/fstype: ntfs":  `csi.storage.k8s.io/fstype: "ntfs" is not supported`,
		secret + ": key":                   secret + ": needs " + secret + "space too",
	})
}

func TestRule(t *testing.T) {
	table(t, "deviceClasses: [{name: a, devices: [{%s}]}]", "deviceClasses[0].devices[0]", map[string]string{
		"":                                            ": the rule selects nothing",
		"paths: [], match: null":                      ": the rule selects nothing",
		"nodeSelector: {matchLabels: {a: b}}":         ": the rule selects nothing",
		"paths: [sdb]":                                `.paths[0]: "sdb" is not an absolute path`,
		"paths: ['/dev/sdb, /dev/sdc']":               `.paths[0]: "/dev/sdb, /dev/sdc" is not one path`,
		"optionalPaths: ['/dev/sd[b']":                `.optionalPaths[0]: "/dev/sd[b" is not a glob`,
		`paths: ["/dev/sdb\u200b"]`:                   `.paths[0]: "/dev/sdb\u200b" has an invisible character`,
		`paths: ['/dev/disk/by-label/a\x20b']`:        "",
		"volumeGroup: --all":                          `.volumeGroup: "--all" is not an LVM name`,
		"volumeGroup: vg, match: {}":                  ".volumeGroup: an existing group is never grown",
		"volumeGroup: vg, overwriteUnknownData: true": ".overwriteUnknownData: it applies to disks",
		"match: {}, discovery: static":                `.discovery: "static" is not supported; did you mean "Static"?`,
		"paths: [/dev/a], discovery: Static":          ".discovery: Static applies to match only",
		"match: {minSize: 2Ti, maxSize: 1Ti}":         ".match.maxSize: 1Ti is below minSize, 2Ti",
		"match: {maxSize: 0}":                         ".match.maxSize: no disk is that small",
		"match: {include: [usb]}":                     `.match.include[0]: "usb" is not supported`,
	})
	table(t, "deviceClasses: [{name: a, devices: [{match: {}, nodeSelector: {matchExpressions: [{%s}]}}]}]", "deviceClasses[0].devices[0].nodeSelector", map[string]string{
		"key: a, operator: Exists":              "",
		"key: a b, operator: Exists":            ".matchExpressions[0].key: ",
		"key: a, operator: in, values: [x]":     `.matchExpressions[0].operator: "in" is not an operator; did you mean "In"?`,
		"key: a, operator: In":                  ".matchExpressions[0].values: In takes at least one value",
		"key: a, operator: Exists, values: [x]": ".matchExpressions[0].values: Exists takes no values",
		"key: a, operator: Gt, values: [x]":     ".matchExpressions[0].values: Gt takes one whole number",

		"key: a, operator: Exists}, {key: a, operator: DoesNotExist": ": contradicts itself",
	})
}

func TestMkfsOptionsStayOnTheVolume(t *testing.T) {
	table(t, "deviceClasses: [{name: a, devices: [{match: {}}], fsType: %s}]", "deviceClasses[0].mkfsOptions", map[string]string{
		"xfs, mkfsOptions: [-K, -m, 'crc=1,reflink=0', -i size=512, -bsize=4096, -L, name]": "",
		"ext4, mkfsOptions: [-m, 0, -E, lazy_itable_init=0, -O ^has_journal]":               "",
		"btrfs, mkfsOptions: [--csum=xxhash, --metadata, dup]":                              "",

		"xfs, mkfsOptions: [/dev/sdz]":               `[0]: "/dev/sdz" is not an option`,
		"xfs, mkfsOptions: [-K sdz]":                 `[0]: "sdz" is not an option`,
		"xfs, mkfsOptions: [-l, logdev=/dev/sdz]":    `[1]: "logdev=/dev/sdz" is not allowed`,
		"xfs, mkfsOptions: ['-dsu=64k,name=sdz']":    "[0]: -d name is not allowed",
		"xfs, mkfsOptions: [-m, uuid=1]":             "[1]: -m uuid is not allowed",
		"xfs, mkfsOptions: [-p, proto]":              `[0]: "-p" is not allowed for mkfs.xfs`,
		"xfs, mkfsOptions: [-KN]":                    `[0]: "-KN" is not allowed`,
		"xfs, mkfsOptions: [--]":                     `[0]: "--" is not allowed`,
		"xfs, mkfsOptions: [-K, -L]":                 "[1]: -L needs a value",
		"ext4, mkfsOptions: [-d, /etc]":              `[0]: "-d" is not allowed`,
		"ext4, mkfsOptions: [-n]":                    `[0]: "-n" is not allowed`,
		"ext4, mkfsOptions: [-J, device=LABEL=root]": "[1]: -J device is not allowed",
		"ext4, mkfsOptions: [-E, offset=4096]":       "[1]: -E offset is not allowed",
		"btrfs, mkfsOptions: [--rootdir=etc]":        `[0]: "--rootdir=etc" is not allowed`,
		"btrfs, mkfsOptions: [--root, etc]":          `[0]: "--root" is not allowed`,
	})
}

func TestDiskInTwoClasses(t *testing.T) {
	for _, c := range []struct{ a, b, want string }{
		{"paths: [/dev/sdb]", "paths: [/dev/sdc]", ""},
		{"paths: [/dev/sdb]", "match: {}", ""},
		{"paths: [/dev/sdb]", "optionalPaths: [/dev/sdb/]", ".optionalPaths[0]: disk"},
		{"paths: ['/dev/sd*']", "paths: [/dev/sdb]", ".paths[0]: disk"},
		{"paths: [/dev/sdb]", "paths: ['/dev/sd?']", ".paths[0]: disk"},
		{"paths: ['/dev/sd*']", "paths: ['/dev/sd*']", ".paths[0]: disk"},
		{"volumeGroup: vg", "volumeGroup: vg", `.volumeGroup: group "vg" is also in class "a"`},
		{"match: {}", "match: {}", ".match: selects disks"},
		{"match: {model: 'PM9*', minSize: 2Ti}", "match: {minSize: 1Ti}", ".match: selects disks"},
		{"match: {rotational: true}", "match: {rotational: false}", ""},
		{"match: {maxSize: 1Ti}", "match: {minSize: 2Ti}", ""},
		{"match: {model: A}", "match: {model: B}", ""},
	} {
		t.Run(c.a+" and "+c.b, func(t *testing.T) {
			err := validate(fmt.Sprintf("deviceClasses: [{name: a, devices: [{%s}]}, {name: b, devices: [{%s}]}]", c.a, c.b))
			if c.want == "" {
				wantProblems(t, err)
			} else {
				wantProblems(t, err, "deviceClasses[1].devices[0]"+c.want)
			}
		})
	}
	wantProblems(t, validate("deviceClasses: [{name: a, devices: [{paths: [/dev/sdb]}, {paths: [/dev/sdb]}]}]"))
	wantProblems(t, validate("deviceClasses: [{name: a, devices: [{match: {}}, {volumeGroup: vg}]}]"), "deviceClasses[0].devices[1]: a class has one volume group on a node")
}

func TestOnlySelectorsThatCanOverlapClash(t *testing.T) {
	for _, c := range []struct {
		a, b    string
		overlap bool
	}{
		{"k In x", "k In y", false},
		{"k In x,y", "k In y", true},
		{"k In x", "other In y", true},
		{"k In x", "k NotIn x", false},
		{"k NotIn x", "k NotIn y", true},
		{"k Exists", "k NotIn 0", true},
		{"k Exists", "k DoesNotExist", false},
		{"k NotIn x", "k DoesNotExist", true},
		{"k Gt 3", "k Lt 4", false},
		{"k Gt 3", "k Lt 5", true},
		{"k Gt 3", "k In 3", false},
		{"k Lt 3", "k NotIn 0", true},
	} {
		rule := func(term string) string {
			words := strings.Fields(term)
			return fmt.Sprintf("[{paths: [/dev/sdb], nodeSelector: {matchExpressions: [{key: %s, operator: %s, values: [%s]}]}}]", words[0], words[1], strings.Join(words[2:], ""))
		}
		err := validate(fmt.Sprintf("deviceClasses: [{name: a, devices: %s}, {name: b, devices: %s}]", rule(c.a), rule(c.b)))
		if (err != nil) != c.overlap {
			t.Errorf("%s and %s: got %v, want a clash: %v", c.a, c.b, err, c.overlap)
		}
	}
}

func TestLimits(t *testing.T) {
	wantProblems(t, validate("deviceClasses: ["+strings.Repeat("{},", 65)+"]"), "deviceClasses: 65 classes; the limit is 64")
	wantProblems(t, validate("deviceClasses: [{devices: ["+strings.Repeat("{},", 2049)+"]}]"), "deviceClasses: 2049 device rules; the limit is 2048")
	wantProblems(t, validate("deviceClasses: [{devices: [{paths: ["+strings.Repeat("/a,", 257)+"]}]}]"), "deviceClasses[0].devices[0]: 257 paths; the limit is 256")
	wantProblems(t, spec.Validate(&v1.ClusterSpec{ManagementState: strings.Repeat("x", 1<<20)}), "the spec has 1Mi; the limit is 512Ki")
}

func TestChange(t *testing.T) {
	of := func(fields string) *v1.ClusterSpec {
		return load(t, "deviceClasses: [{name: a, devices: [{volumeGroup: vg}], "+fields+"}]")
	}
	for _, c := range []struct{ old, next, want string }{
		{"", "fsType: ext4, spare: 1Gi, erase: false, layout: {type: linear}", ""},
		{"thinPool: {chunkSize: 1Mi}", "thinPool: {chunkSize: 1024Ki, sizePercent: 95, overprovisionRatio: 2, metadataSize: 1Gi}", ""},
		{"layout: {type: raid5}", "layout: {type: raid5, stripes: 2, stripeSize: 64Ki}", ""},
		{"", "thinPool: {}", "thinPool: cannot change from thick volumes to thin volumes"},
		{"thinPool: {}", "", "thinPool: cannot change from thin volumes to thick volumes"},
		{"thinPool: {existing: p}", "thinPool: {existing: q}", `thinPool: cannot change from the existing pool "p" to the existing pool "q"`},
		{"thinPool: {}", "thinPool: {chunkSize: 1Mi}", "thinPool.chunkSize: cannot change from the default to 1024Ki"},
		{"thinPool: {}", "thinPool: {sizePercent: 80}", "thinPool.sizePercent: cannot be lowered from 90 to 80"},
		{"", "layout: {type: raid1}", "layout: cannot change from linear to raid1 with 2 copies"},
		{"layout: {type: striped}", "layout: {type: striped, stripeSize: 8Ki}", "layout: cannot change from striped with 2 stripes of 64Ki to striped with 2 stripes of 8Ki"},
	} {
		t.Run(c.old+" to "+c.next, func(t *testing.T) {
			if err := spec.ValidateChange(of(c.old), of(c.next), map[string]int{"a": 1}); c.want == "" {
				wantProblems(t, err)
			} else {
				wantProblems(t, err, "deviceClasses[0]."+c.want)
			}
		})
	}
	wantProblems(t, spec.ValidateChange(of(""), plainSpec(), map[string]int{"a": 3}), `deviceClasses: class "a" cannot be removed while it has volumes or snapshots (3)`)
	wantProblems(t, spec.ValidateChange(of(""), plainSpec(), map[string]int{"a": 0}))
	// Volumes that were adopted from the disks must not keep out the first spec.
	wantProblems(t, spec.ValidateChange(nil, plainSpec(), map[string]int{"a": 3}))
}

// BenchmarkValidate has two classes that name one path on each of 1,000 nodes.
func BenchmarkValidate(b *testing.B) {
	s := &v1.ClusterSpec{DeviceClasses: []*v1.DeviceClass{{Name: "a"}, {Name: "b"}}}
	for i := range 1000 {
		class := s.DeviceClasses[i%2]
		class.Devices = append(class.Devices, &v1.DeviceRule{
			NodeSelector: &v1.LabelSelector{MatchLabels: map[string]string{"kubernetes.io/hostname": fmt.Sprint("node-", i)}},
			Paths:        []string{"/dev/sdb"},
		})
	}
	for b.Loop() {
		if err := spec.Validate(s); err != nil {
			b.Fatal(err)
		}
	}
}
