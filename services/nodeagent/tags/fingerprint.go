package tags

import "strings"

// keyFingerprint is on a thick volume, and says what its extents held when it was made.
const keyFingerprint = "fingerprint"

// Fingerprint returns the fingerprint in a volume's tags, or "".
func Fingerprint(current []string) string {
	for _, t := range current {
		if value, ok := strings.CutPrefix(t, prefix+keyFingerprint+"="); ok {
			return unescape(value)
		}
	}
	return ""
}

// SetFingerprint returns the edit that replaces a volume's fingerprint or, given "", removes it.
func SetFingerprint(current []string, fingerprint string) Edit {
	if fingerprint == "" {
		return replace(current, nil, keyFingerprint)
	}
	return replace(current, []string{tag(keyFingerprint, fingerprint)}, keyFingerprint)
}
