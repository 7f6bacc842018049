package spacecmd

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

// sum adds up figures, of which some may be unknown.
type sum struct{ bytes, known, unknown int64 }

func sumOf(bytes *int64) sum {
	if bytes == nil {
		return sum{unknown: 1}
	}
	return sum{bytes: *bytes, known: 1}
}

func (s sum) plus(other sum) sum {
	return sum{s.bytes + other.bytes, s.known + other.known, s.unknown + other.unknown}
}

func (s sum) cell() cell {
	switch {
	case s.known+s.unknown == 0:
		return cell{}
	case s.unknown == 0:
		return size(&s.bytes)
	case s.bytes == 0:
		return size(nil)
	}
	return cell{text: ">=" + view.Bytes(&s.bytes), number: &s.bytes, partial: true}
}

// holder is a volume or a snapshot, or the sum of some.
type holder struct {
	name, node, class, claim, namespace string
	volumes, snapshots                  int64
	size, mapped, exclusive, filesystem sum
}

func volumeHolder(v *v1.Volume) holder {
	h := holder{
		name: "volume/" + v.GetName(), node: v.GetNode(), class: v.GetDeviceClass(), claim: view.ClaimName(v.GetClaim()), namespace: v.GetClaim().GetNamespace(),
		volumes: 1, size: sumOf(new(v.GetSizeBytes())), mapped: sumOf(view.Mapped(v)), exclusive: sumOf(view.SpaceOf(v).ExclusiveBytes),
	}
	if use := v.GetSpace().GetFilesystem(); use != nil {
		h.filesystem = sumOf(new(use.GetUsedBytes()))
	} else if v.GetFsType() != "" {
		h.filesystem = sumOf(nil)
	}
	return h
}

// snapshotHolder counts a snapshot that has no claim of its own towards the namespace of its source, which may be nil.
func snapshotHolder(s *v1.Snapshot, source *v1.Volume) holder {
	return holder{
		name: "snapshot/" + s.GetName(), node: s.GetNode(), class: s.GetDeviceClass(), claim: view.ClaimName(s.GetClaim()),
		namespace: cmp.Or(s.GetClaim().GetNamespace(), source.GetClaim().GetNamespace()),
		snapshots: 1, mapped: sumOf(view.SpaceOf(s).MappedBytes), exclusive: sumOf(view.SpaceOf(s).ExclusiveBytes),
	}
}

// sumBy returns one holder for each name that key gives, in the order of those.
func sumBy(holders []holder, key func(holder) string) []holder {
	sums := map[string]holder{}
	for _, h := range holders {
		s := sums[key(h)]
		sums[key(h)] = holder{
			name: key(h), volumes: s.volumes + h.volumes, snapshots: s.snapshots + h.snapshots,
			size: s.size.plus(h.size), mapped: s.mapped.plus(h.mapped), exclusive: s.exclusive.plus(h.exclusive), filesystem: s.filesystem.plus(h.filesystem),
		}
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b holder) int { return cmp.Compare(a.name, b.name) })
}

// groupings returns the values of --by.
func groupings() map[string]func(holder) string {
	return map[string]func(holder) string{
		"node":      func(h holder) string { return h.node },
		"class":     func(h holder) string { return h.class },
		"namespace": func(h holder) string { return h.namespace },
	}
}

// holderTable returns the table for a value of --by, or for none.
func holderTable(by string) table[holder] {
	t := table[holder]{nameColumn(strings.ToUpper(cmp.Or(by, "name")), func(h holder) string { return h.name })}
	if by == "" {
		t = append(t, nameColumn("NODE", groupings()["node"]), nameColumn("CLASS", groupings()["class"]), nameColumn("CLAIM", func(h holder) string { return h.claim }))
	} else {
		t = append(t, table[holder]{
			{"VOLUMES", "volumes", largestFirst, func(h holder) cell { return count(h.volumes) }},
			{"SNAPSHOTS", "snapshots", largestFirst, func(h holder) cell { return count(h.snapshots) }},
		}...)
	}
	return append(t, table[holder]{
		{"SIZE", "sizeBytes", largestFirst, func(h holder) cell { return h.size.cell() }},
		{"MAPPED", "mappedBytes", largestFirst, func(h holder) cell { return h.mapped.cell() }},
		{"EXCLUSIVE", "exclusiveBytes", largestFirst, func(h holder) cell { return h.exclusive.cell() }},
		{"FS-USED", "filesystemUsedBytes", largestFirst, func(h holder) cell { return h.filesystem.cell() }},
	}...)
}

// Space returns the command that shows who holds the space.
func Space(a *command.App) *cobra.Command {
	var (
		filter v1.VolumeFilter
		by     string
		l      layout
		keys   = slices.Sorted(maps.Keys(groupings()))
	)
	cmd := &cobra.Command{
		Use: "space", Short: "Show what each volume and snapshot holds, or the sums", Args: command.Takes, ValidArgsFunction: cobra.NoFileCompletions,
		Long: `Show what each volume and snapshot holds, largest first.

MAPPED is what it has in its pool, shared with snapshots and clones or not. EXCLUSIVE is what only it
holds, which deleting it would free. FS-USED is what its file system uses, which is known while it is mounted.`,
		Example: `  lvmplane space --node node-1 --sort-by exclusive
  lvmplane space --by namespace --class fast`,
		PreRunE: func(*cobra.Command, []string) error {
			if by != "" && !slices.Contains(keys, by) {
				return command.Usagef("--by %q: use one of %s", by, strings.Join(keys, ", "))
			}
			_, err := holderTable(by).sortColumn(l)
			return err
		},
		RunE: a.Connected(func(ctx context.Context, c *client.Client, _ []string) error {
			holders, err := listHolders(ctx, c, &filter)
			if err != nil {
				return err
			}
			if by != "" {
				holders = sumBy(holders, groupings()[by])
			}
			return holderTable(by).print(a, l, "volumes or snapshots", holders)
		}),
	}
	a.FilterFlags(cmd, &filter)
	cmd.Flags().StringVar(&by, "by", "", "give the sums for each `group`: "+strings.Join(keys, ", "))
	command.CompleteFlag(cmd, "by", command.OneOf(keys...))
	l.addFlags(cmd, "mapped", holderTable("").titles())
	return cmd
}

// listHolders returns the volumes and snapshots that pass a filter, and the snapshots of those volumes.
func listHolders(ctx context.Context, c *client.Client, filter *v1.VolumeFilter) (holders []holder, _ error) {
	volumes, err := c.VolumeSource(filter).List(ctx)
	if err != nil {
		return nil, err
	}
	byID := make(map[string]*v1.Volume, len(volumes))
	for _, v := range volumes {
		byID[v.GetId()] = v
		holders = append(holders, volumeHolder(v))
	}
	snapshots, err := c.SnapshotSource(filter).List(ctx)
	if err != nil {
		return nil, err
	}
	if filter.GetClaim() != "" || filter.GetLabelSelector() != "" {
		all, err := c.SnapshotSource(&v1.VolumeFilter{Node: filter.GetNode(), DeviceClass: filter.GetDeviceClass()}).List(ctx)
		if err != nil {
			return nil, err
		}
		snapshots = append(snapshots, slices.DeleteFunc(all, func(s *v1.Snapshot) bool { return byID[s.GetSourceVolumeId()] == nil })...)
	}
	listed := map[string]bool{}
	for _, s := range snapshots {
		if !listed[s.GetId()] {
			listed[s.GetId()] = true
			holders = append(holders, snapshotHolder(s, byID[s.GetSourceVolumeId()]))
		}
	}
	return holders, nil
}
