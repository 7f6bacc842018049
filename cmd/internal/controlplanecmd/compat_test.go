package controlplanecmd

import (
	"testing"

	"github.com/lvmplane/lvmplane/test/compat"
)

func TestReleasedFlags(t *testing.T) {
	compat.Check(t, program, compat.Flags(program, new(options).flags()))
}
