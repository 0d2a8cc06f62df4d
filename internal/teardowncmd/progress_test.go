package teardowncmd

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/teardown"
)

// shown returns what a terminal shows after the output.
func shown(output string) string {
	erase := regexp.MustCompile(`\r\x1b\[(\d+)A\x1b\[J`)
	for at := erase.FindStringSubmatchIndex(output); at != nil; at = erase.FindStringSubmatchIndex(output) {
		up, _ := strconv.Atoi(output[at[2]:at[3]])
		lines := strings.SplitAfter(output[:at[0]], "\n")
		output = strings.Join(lines[:len(lines)-1-up], "") + output[at[1]:]
	}
	return output
}

func TestTerminalShowsWhatIsUnderWayAndKeepsWhatHappened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output strings.Builder
		p := newProgress(&output, target{}, time.Minute)
		p.screen.size = func() (int, int) { return 50, 6 }
		stop := p.start()
		event := func(eventType teardown.EventType, id, deleted int) {
			vm := cloudprovider.Resource{ResourceRef: cloudprovider.ResourceRef{Type: "vm", ID: fmt.Sprint(id)}}
			p.observe(teardown.Event{Type: eventType, Resource: vm, Deleted: deleted, Remaining: 4 - deleted})
		}
		for id := range 4 {
			event(teardown.EventDeleting, id, 0)
		}
		time.Sleep(61 * time.Second)
		event(teardown.EventDeleted, 0, 1)
		event(teardown.EventInUse, 2, 1)
		time.Sleep(time.Second + redrawEvery/2)

		const history = "  1:01  deleted   vm/0\n"
		p.mu.Lock()
		during := shown(output.String())
		p.mu.Unlock()
		if diff := cmp.Diff(history+"\n  1:02  [######............... ... 1 of 4 deleted\n  1:02  deleting  vm/1\n  1:02  in use    vm/2\n", during); diff != "" {
			t.Errorf("during the run (-want +got):\n%s", diff)
		}
		stop()
		if after := shown(output.String()); after != history {
			t.Errorf("after the run, the terminal shows %q", after)
		}
	})
}
