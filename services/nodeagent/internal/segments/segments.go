// Package segments finds where on its disks a linear or striped volume's bytes lie.
package segments

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
)

// Segment is a part of a linear or striped volume.
type Segment struct {
	// Start and Size are its place in the volume.
	Start, Size int64
	// Stripes take turns to hold StripeSize bytes. A linear segment has one, as large as itself.
	StripeSize int64
	Stripes    []lvm.Extent
}

const columns = "lv_uuid,segtype,seg_start,seg_size,stripe_size,vg_extent_size,devices"

type row struct {
	UUID       string `json:"lv_uuid"`
	Type       string `json:"segtype"`
	Start      int64  `json:"seg_start,string"`
	Size       int64  `json:"seg_size,string"`
	StripeSize int64  `json:"stripe_size,string"`
	ExtentSize int64  `json:"vg_extent_size,string"`
	Devices    string `json:"devices"`
}

// Read returns a volume's segments, in their order.
func Read(ctx context.Context, runner *lvm.Runner, devices []string, vg *lvm.VG, lv *lvm.LV) ([]Segment, error) {
	if lv.Type == lvm.Linear && len(lv.Extents) == 1 && lv.Extents[0].Size == lv.Size {
		return []Segment{{Size: lv.Size, StripeSize: lv.Size, Stripes: lv.Extents}}, nil
	}
	out, err := runner.SegmentReport(ctx, devices, vg, lv, columns)
	if err != nil {
		return nil, err
	}
	segments, err := parse(out, vg, lv)
	if err != nil {
		return nil, fmt.Errorf("read the segments of %s/%s: %w", vg.Name, lv.Name, err)
	}
	return segments, nil
}

func parse(output []byte, vg *lvm.VG, lv *lvm.LV) ([]Segment, error) {
	var doc struct{ Report []struct{ Seg []row } }
	if err := json.Unmarshal(output, &doc); err != nil {
		return nil, err
	}
	var segments []Segment
	var end int64
	for _, section := range doc.Report {
		for _, r := range section.Seg {
			if r.UUID != lv.UUID || r.Type != lvm.Linear && r.Type != lvm.Striped || r.Start != end || r.Devices == "" || r.ExtentSize <= 0 {
				return nil, fmt.Errorf("the one at byte %d is not a linear or striped part of it", r.Start)
			}
			segment, err := r.segment(vg)
			if err != nil {
				return nil, err
			}
			segments = append(segments, segment)
			end += segment.Size
		}
	}
	if end != lv.Size || slices.ContainsFunc(segments, func(s Segment) bool { return s.StripeSize <= 0 }) {
		return nil, fmt.Errorf("they hold %d bytes of %d", end, lv.Size)
	}
	return segments, nil
}

func (r row) segment(vg *lvm.VG) (Segment, error) {
	segment, places := Segment{Start: r.Start, Size: r.Size, StripeSize: r.StripeSize}, strings.Split(r.Devices, ",")
	for _, place := range places { // such as /dev/sdb(25)
		path, number, _ := strings.Cut(strings.TrimSuffix(place, ")"), "(")
		pv := slices.IndexFunc(vg.PVs, func(pv *lvm.PV) bool { return pv.Path == path })
		if pv < 0 {
			return segment, fmt.Errorf("disk %s is missing", path)
		}
		first, err := strconv.ParseUint(number, 10, 32)
		if err != nil {
			return segment, fmt.Errorf("the first extent on %s: %w", path, err)
		}
		segment.Stripes = append(segment.Stripes, lvm.Extent{PV: vg.PVs[pv].UUID, Start: int64(first) * r.ExtentSize, Size: r.Size / int64(len(places))})
	}
	if len(places) == 1 {
		segment.StripeSize = r.Size
	}
	return segment, nil
}
