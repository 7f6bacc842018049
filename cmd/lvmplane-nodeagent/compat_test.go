package main

import (
	"maps"
	"testing"

	mountv1 "github.com/lvmplane/lvmplane/gen/lvmplane/mount/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent"
	"github.com/lvmplane/lvmplane/test/compat"
)

func TestReleasedFlags(t *testing.T) {
	const program = "lvmplane-nodeagent"
	surface := compat.Flags(program, agentFlags(&nodeagent.Config{}, &options{}))
	flags, _ := inspectFlags(&nodeagent.Config{})
	maps.Copy(surface, compat.Flags(program+" inspect", flags))
	maps.Copy(surface, compat.Flags(program+" mount", new(mountOptions).flags()))
	maps.Copy(surface, compat.Flags(program+" unmount", unmountFlags(&agentClient{}, &mountv1.UnmountRequest{})))
	compat.Check(t, program, surface)
}
