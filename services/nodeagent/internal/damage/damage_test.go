package damage

import "testing"

func TestADiskIsUnwritableUntilItsGroupChanges(t *testing.T) {
	w := NewWrites()
	want := func(device string, sequence int64, want bool) {
		t.Helper()
		w.Review(func(unwritable func(string, int64) bool) {
			if got := unwritable(device, sequence); got != want {
				t.Errorf("%s at sequence %d: unwritable is %v, want %v", device, sequence, got, want)
			}
		})
	}
	const failure = "Error writing device /dev/vdb at 4096 length 512."
	w.Note(failure)
	want("/dev/vdb", 7, true)
	want("/dev/vdb", 7, true)
	want("/dev/vdb", 8, false)
	want("/dev/vdb", 7, false)

	// A disk that a report leaves out is forgotten.
	w.Note(failure)
	want("/dev/vdc", 8, false)
	want("/dev/vdb", 8, false)
}
