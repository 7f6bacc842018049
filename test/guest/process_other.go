//go:build !linux

package guest

import (
	"errors"
	"os"
	"syscall"
)

func dieWithParent() *syscall.SysProcAttr { return nil }

func socketPair(int) (ours, theirs *os.File, err error) { return nil, nil, errors.ErrUnsupported }
