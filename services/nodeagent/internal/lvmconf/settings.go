// Package lvmconf reads and writes lvm2's configuration: the host's settings, and the agent's private lvm.conf.
package lvmconf

import (
	"regexp"
	"slices"
	"strings"
)

// Settings are values by "section/key". The host's are those that its lvm.conf and lvmlocal.conf set.
// Defaults are left out: the host's lvm2 may have been built with others than ours.
type Settings map[string]string

// Parse reads lvmconfig's output, or a copy of a volume group's metadata.
func Parse(text string) Settings {
	settings := Settings{}
	var path []string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if key, value, ok := strings.Cut(line, "="); ok {
			settings[strings.Join(append(slices.Clone(path), strings.TrimSpace(key)), "/")] = strings.TrimSpace(value)
		} else if name, ok := strings.CutSuffix(line, "{"); ok {
			path = append(path, strings.TrimSpace(name))
		} else if line == "}" && len(path) > 0 {
			path = path[:len(path)-1]
		}
	}
	return settings
}

// Text returns a value without its quotation marks.
func (s Settings) Text(key string) string { return strings.Trim(s[key], `"`) }

var quoted = regexp.MustCompile(`"((?:[^"\\]|\\.)*)"`)

// List returns the strings in a value.
func (s Settings) List(key string) []string {
	var items []string
	for _, match := range quoted.FindAllStringSubmatch(s[key], -1) {
		items = append(items, strings.NewReplacer(`\\`, `\`, `\"`, `"`).Replace(match[1]))
	}
	return items
}

// CheckCommand returns the program that checks a pool's metadata, with those of its options that do not write, or nil.
func (s Settings) CheckCommand() []string {
	command := []string{"thin_check"}
	if program, set := s["global/thin_check_executable"]; set {
		command[0] = strings.Trim(program, `"`)
	}
	if command[0] == "" {
		return nil
	}
	for _, option := range []string{"--skip-mappings", "--super-block-only", "--ignore-non-fatal-errors"} {
		if strings.Contains(s["global/thin_check_options"], option) {
			command = append(command, option)
		}
	}
	return command
}
