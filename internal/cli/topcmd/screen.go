package topcmd

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/lvmplane/lvmplane/internal/cli/render"
)

// The terminal's sequences. None changes a mode, so there is nothing to restore however the program ends.
const (
	home       = "\x1b[H"
	clearLine  = "\x1b[K"
	clearBelow = "\x1b[J"
)

// screen draws each sample over the last, which stays visible after the command.
type screen struct{ terminal *os.File }

// screenOf returns nil unless out is a terminal.
func screenOf(out io.Writer) *screen {
	if file, ok := out.(*os.File); ok && render.IsTerminal(file) {
		return &screen{file}
	}
	return nil
}

// size is asked for each sample, so the next one fits a window that has been resized.
func (s *screen) size() (width, height int) {
	width, height, err := term.GetSize(int(s.terminal.Fd()))
	if err != nil || width <= 0 || height <= 0 { // as on a serial line
		return 80, 24
	}
	return width, height
}

// draw shows as many lines as fit, each cut to the window's width. They must hold no control characters.
func (s *screen) draw(lines []string) error {
	width, height := s.size()
	var b strings.Builder
	b.WriteString(home)
	for _, line := range lines[:min(len(lines), height-1)] { // The cursor needs the last line.
		fmt.Fprintf(&b, "%s%.*s\n", clearLine, width, line)
	}
	b.WriteString(clearBelow)
	_, err := s.terminal.WriteString(b.String())
	return err
}
