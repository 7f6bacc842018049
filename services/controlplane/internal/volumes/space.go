package volumes

import v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"

// space is a v1.Space in a quarter of the memory, since the leader keeps one for each volume of a fleet.
type space struct {
	// These are negative if they are unknown.
	mapped, exclusive int64
	// These are the file system's. Its size is zero unless it is mounted.
	size, used, available, fills int64
}

func spaceOf(reported *v1.Space) *space {
	if reported == nil {
		return nil
	}
	orUnknown := func(bytes *int64) int64 {
		if bytes == nil {
			return -1
		}
		return *bytes
	}
	fs := reported.GetFilesystem()
	return &space{
		mapped: orUnknown(reported.MappedBytes), exclusive: orUnknown(reported.ExclusiveBytes),
		size: fs.GetSizeBytes(), used: fs.GetUsedBytes(), available: fs.GetAvailableBytes(), fills: fs.GetVolumeBytes(),
	}
}

// Filesystem returns the use of the volume's file system, or nil if that is unknown.
func (v *Volume) Filesystem() *v1.FilesystemUse {
	s := v.observed.space
	if s == nil || s.size <= 0 {
		return nil
	}
	return &v1.FilesystemUse{SizeBytes: s.size, UsedBytes: s.used, AvailableBytes: s.available, VolumeBytes: s.fills}
}

// spaceView returns nil if nothing is known.
func (v *Volume) spaceView() *v1.Space {
	known := func(bytes int64) *int64 {
		if bytes < 0 {
			return nil
		}
		return new(bytes)
	}
	switch s := v.observed.space; {
	case !v.Present():
	case !v.rec.GetThin():
		return &v1.Space{MappedBytes: known(v.rec.GetSizeBytes()), ExclusiveBytes: known(v.rec.GetSizeBytes()), Filesystem: v.Filesystem()}
	case s != nil:
		return &v1.Space{MappedBytes: known(s.mapped), ExclusiveBytes: known(s.exclusive), Filesystem: v.Filesystem()}
	case v.observed.UsedBytes > 0: // an older agent gives only this, and zero for what it does not know
		return &v1.Space{MappedBytes: known(v.observed.UsedBytes)}
	}
	return nil
}
