package lvm

// Rename gives a logical volume another name. It fails if that is taken.
type Rename struct{ VG, Name, To string }

// Args implements Command.
func (c Rename) Args() []string { return []string{"lvrename", c.VG, c.Name, c.To} }
