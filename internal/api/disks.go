package api

import (
	"strings"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

// SignatureUnknown is the type of the signature that stands for bytes which no tool can name.
const SignatureUnknown = "unknown-data"

// DiskMissing is the reason of a volume group without RAID, or of a volume, that lacks one of its disks.
const DiskMissing = "DiskMissing"

// DiskFaulty is the reason of a volume group, or of a volume, with a disk that is present and cannot serve.
const DiskFaulty = "DiskFaulty"

// MetadataDamaged is the reason for a disk with a bad label, or a bad copy of lvm2's metadata. Its warning has the disk's id as a word.
const MetadataDamaged = "MetadataDamaged"

// HoldsOnlyUnknownData reports whether such bytes are all that keeps a disk from being taken.
func HoldsOnlyUnknownData(disk *v1.Disk) bool {
	return len(disk.GetObstacles()) == 1 && len(disk.GetSignatures()) == 1 && disk.GetSignatures()[0].GetType() == SignatureUnknown
}

// IsPlaceholderWWN reports whether a WWN, of a disk or of its partition, is the one that many USB bridges give any disk.
func IsPlaceholderWWN(wwn string) bool {
	whole, _, _ := strings.Cut(wwn, "-")
	return whole == "naa.5000000000000001"
}

// FindDisk returns the disk that an id from a record stands for, or nil. The record may be older than the agent.
func FindDisk(disks []*v1.Disk, id string) *v1.Disk {
	var former []*v1.Disk
	for _, disk := range disks {
		switch {
		case disk.GetId() == id:
			return disk
		case id != "" && disk.GetFormerId() == id:
			former = append(former, disk)
		}
	}
	if len(former) != 1 {
		return nil
	}
	return former[0]
}
