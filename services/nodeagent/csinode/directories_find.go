package csinode

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/mountpoint"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/naming"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

// This file finds what an administrator means by a name or a directory, with no control plane.

// find returns the one volume of this node that has a reference as its id, its name or its claim.
func (d directories) find(ctx context.Context, reference string, byID bool) (*agentv1.Identity, error) {
	cfg := d.server.cfg
	if reference == "" {
		return nil, refuse(codes.InvalidArgument, "a volume's name is required")
	}
	ctx, cancel := context.WithTimeout(ctx, cfg.Timeout)
	defer cancel()
	// This waits until the agent has read lvm2.
	if _, err := cfg.Inventory.Volume(ctx, reference); err != nil && (!errors.Is(err, ErrNotFound) || errors.Is(err, ErrMoving)) {
		return nil, refuse(codes.Unavailable, "%v", err)
	}
	var identities []*agentv1.Identity
	for _, v := range cfg.Reporter.Volumes() {
		if v.LV.GetStage() != agentv1.Stage_STAGE_DELETING {
			identities = append(identities, v.LV.GetIdentity())
		}
	}
	identity, err := naming.Choose(identities, reference, byID)
	switch {
	case err != nil:
		return nil, refuse(codes.InvalidArgument, "%v", err)
	case identity == nil:
		return nil, refuse(codes.NotFound, "it is not on node %s, or its disks are missing; `lvmplane get volumes` shows where each volume is", cfg.NodeName)
	}
	return identity, nil
}

// findAt returns the volume at a directory, or nil if nothing is mounted there. Of one whose disks are gone it knows only the id.
func (d directories) findAt(ctx context.Context, dir string) (*agentv1.Identity, error) {
	table, err := mounts.Read()
	m, taken := mountpoint.At(table, dir)
	if err != nil || !taken {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, inventoryPatience)
	defer cancel()
	_, _ = d.server.cfg.Inventory.Volume(ctx, "") // only to wait until the agent has read lvm2
	for _, v := range d.server.cfg.Reporter.Volumes() {
		if v.presenceIn(table).owns(m) {
			return v.LV.GetIdentity(), nil
		}
	}
	if id := strings.Replace(regexp.MustCompile(`vol--?[a-z0-9]+$`).FindString(m.Device.MappedName()), "--", "-", 1); id != "" && isNamedFor(id, m.Device) {
		return &agentv1.Identity{Id: id, Name: id}, nil
	}
	return nil, refuse(codes.FailedPrecondition, "what is mounted at %s is not one of this node's volumes; use umount", m.Path)
}

// findByName finds the mounted device of a volume that the agent no longer sees.
func (p *presence) findByName(id string) {
	if i := slices.IndexFunc(p.table, func(m mounts.Mount) bool { return isNamedFor(id, m.Device) }); i >= 0 {
		p.assume(id, p.table[i].Device)
	}
}

func resolveDirectory(dir string) (string, error) {
	dir, err := resolve("the directory", dir)
	if err == nil && isKubelets(dir) {
		return "", refuse(codes.InvalidArgument, "%s is kubelet's", dir)
	}
	return dir, err
}

// checkNoPod fails if kubelet has a volume. Another mount would keep it from unstaging that.
func checkNoPod(p presence) error {
	for _, m := range p.mounts {
		if isKubelets(m.Path) {
			return refuse(codes.FailedPrecondition, "kubelet has it at %s; stop its pods first", m.Path)
		}
	}
	return nil
}
