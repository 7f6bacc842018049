package volumes

import v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"

// Matcher returns a function that says whether a list with this filter has a volume. That needs the lock, and makes no view.
func Matcher(k Kind, f *v1.VolumeFilter) (func(*Volume) bool, error) {
	passes, err := compileFilter(k, f)
	if err != nil {
		return nil, err
	}
	partial := &v1.Volume{}
	return func(v *Volume) bool {
		if v.Kind() != k || v.status.Value().shown() == "" {
			return false
		}
		fillFiltered(partial, v)
		return passes(partial)
	}, nil
}
