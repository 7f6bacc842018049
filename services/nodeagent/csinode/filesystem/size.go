package filesystem

import (
	"encoding/binary"
	"io"
	"os"

	"github.com/lvmplane/lvmplane/internal/api"
)

// fills reports whether the superblock of an xfs or an ext4 says that it has all of its device. One that
// is out of date says less, so it only costs the process that this saves on nearly every stage.
func fills(fsType, device string) bool {
	f, err := os.Open(device)
	if err != nil {
		return false
	}
	defer f.Close()
	head := make([]byte, 2048)
	if _, err := io.ReadFull(f, head); err != nil {
		return false
	}
	var blocks, blockSize uint64
	switch ext, little := head[1024:], binary.LittleEndian; {
	case fsType == api.XFS && string(head[:4]) == "XFSB":
		blocks, blockSize = binary.BigEndian.Uint64(head[8:]), uint64(binary.BigEndian.Uint32(head[4:]))
	case fsType == api.Ext4 && little.Uint16(ext[0x38:]) == 0xef53:
		blocks, blockSize = uint64(little.Uint32(ext[0x150:]))<<32|uint64(little.Uint32(ext[0x4:])), 1024<<little.Uint32(ext[0x18:])
	default:
		return false
	}
	size, err := f.Seek(0, io.SeekEnd)
	return err == nil && blocks*blockSize == uint64(size)
}
