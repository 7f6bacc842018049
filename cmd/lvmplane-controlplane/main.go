// Command lvmplane-controlplane runs one replica of the control plane.
package main

import "github.com/lvmplane/lvmplane/cmd/internal/controlplanecmd"

func main() { controlplanecmd.Main() }
