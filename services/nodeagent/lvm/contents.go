package lvm

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lvmplane/lvmplane/services/nodeagent/internal/lvmconf"
)

// Protect makes an inactive logical volume read-only.
type Protect struct{ VG, Name string }

// Args implements Command.
func (c Protect) Args() []string {
	return []string{"lvchange", "--permission", "r", c.VG + "/" + c.Name}
}

// SegmentReport returns, as JSON, some columns for each of a logical volume's segments, in their order.
func (r *Runner) SegmentReport(ctx context.Context, devices []string, vg *VG, lv *LV, columns string) ([]byte, error) {
	args := strings.Fields("lvs --segments --reportformat json --units b --nosuffix --sort seg_start -o")
	out, err := r.run(ctx, call{args: append(args, columns, vg.Name+"/"+lv.Name), devices: devices, interruptible: true})
	return bytes.ReplaceAll(out, []byte(retryNotice), nil), err
}

// HasExternalOrigin reports whether a thin volume reads what it has not written from another
// logical volume. No report says so, so it is read from a copy of the metadata.
func (r *Runner) HasExternalOrigin(ctx context.Context, devices []string, vg *VG, lv *LV) (bool, error) {
	if !slices.ContainsFunc(vg.LVs, func(other *LV) bool { return other.Entangled }) {
		return false, nil
	}
	text, err := r.metadataText(ctx, devices, vg)
	_, has := lvmconf.Parse(text)[vg.Name+"/logical_volumes/"+lv.Name+"/segment1/external_origin"]
	return has, err
}

// RunToolInto is RunTool for a program with much output. It returns that as a file that has no name.
func (r *Runner) RunToolInto(ctx context.Context, command ...string) (*os.File, error) {
	file, err := os.CreateTemp(r.visible(r.options.Dir), "output")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = r.run(ctx, call{args: command, tool: true, interruptible: true, stdout: file})
	}
	if err != nil {
		_ = file.Close() // its content is of no use
		return nil, err
	}
	return file, nil
}

// PrivateFile returns the path of a file in the private folder.
func (r *Runner) PrivateFile(name string) string {
	return r.visible(filepath.Join(r.options.Dir, name))
}
