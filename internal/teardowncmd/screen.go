package teardowncmd

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/ccmkit/ccmkit/internal/text"
)

const eraseBelow = "\x1b[J"

// screen is an output that, on a terminal, ends in a block which can be redrawn.
type screen struct {
	w io.Writer
	// size is nil unless the output is a terminal.
	size  func() (width, height int)
	block []string
}

func newScreen(w io.Writer) *screen {
	s := &screen{w: w}
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		s.size = func() (int, int) {
			if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 && height > 0 {
				return width, height
			}
			return 80, 24
		}
	}
	return s
}

func (s *screen) live() bool { return s.size != nil }

// print writes whole lines above the block.
func (s *screen) print(lines string) { s.write(lines, s.block) }

// draw replaces the block.
func (s *screen) draw(block []string) {
	width, height := s.size()
	// The cursor needs a row, and terminals save a screen that is erased from its top.
	block = block[:min(len(block), max(height-2, 0))]
	for i, line := range block {
		block[i] = text.Cut(line, width-1) // No character is wider than its bytes are many.
	}
	s.write("", block)
}

// write makes one write, so that nothing flickers.
func (s *screen) write(lines string, block []string) {
	if len(s.block) > 0 {
		lines = fmt.Sprintf("\r\x1b[%dA%s%s", len(s.block), eraseBelow, lines)
	}
	if len(block) > 0 {
		lines += strings.Join(block, "\n") + "\n"
	}
	s.block = block
	fmt.Fprint(s.w, lines)
}
