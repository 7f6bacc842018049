package lvmconf

import "testing"

func TestAHostThatWouldActivateATenantsGroupIsWarnedOf(t *testing.T) {
	const filter = `global_filter=["r|^/dev/loop|"]`
	for _, c := range []struct {
		section, settings string
		warned            bool
	}{
		{"devices", "", true},
		{"devices", filter, false},
		{"devices", `global_filter="r|/dev/loop\\d*|"`, false},
		{"devices", `global_filter=["a|^/dev/sda|","r/.*/"]`, false},
		{"devices", `global_filter=["a|.*|","r|^/dev/loop|"]`, true},
		{"devices", `global_filter=["r|^/dev/loop0$|"]`, true},
		{"devices", filter + "\nscan_lvs=1", true},
		{"global", "event_activation=0", false},
		{"activation", `auto_activation_volume_list=["system"]`, false},
	} {
		if got := Parse(c.section + " {\n" + c.settings + "\n}\n").TenantWarnings(); (got != nil) != c.warned {
			t.Errorf("%s gives the warnings %v", c.settings, got)
		}
	}
}
