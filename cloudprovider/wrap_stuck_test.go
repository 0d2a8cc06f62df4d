package cloudprovider_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

func TestLookupsThatNeverReturnAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const nodes = 100
		var stuck atomic.Int32
		mended := make(chan struct{})
		c := wrap(t, scripted{lookup: func(asked []*v1.Node) ([]cloudprovider.InstanceStatus, error) {
			if asked[0].Name != "healthy" {
				stuck.Add(1)
				<-mended
			}
			return []cloudprovider.InstanceStatus{{State: cloudprovider.InstancePresent}}, nil
		}}, cloudprovider.WrapOptions{})

		for range 10 {
			var round sync.WaitGroup
			for i := range nodes {
				round.Go(func() { _, _ = c.Instances.LookupInstances(t.Context(), named(fmt.Sprint(i))) })
			}
			round.Wait()
		}
		if got := stuck.Load(); got != nodes+32 {
			t.Errorf("%d lookups are stuck, want one for each Node and 32 repeats", got)
		}
		if _, err := c.Instances.LookupInstances(t.Context(), named("healthy")); err != nil {
			t.Errorf("another Node's lookup failed: %v", err)
		}
		close(mended)
		synctest.Wait()
		if _, err := c.Instances.LookupInstances(t.Context(), named("0")); err != nil {
			t.Errorf("a lookup failed once the stuck ones had returned: %v", err)
		}
	})
}

func TestAPauseOfHoursLastsFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := wrap(t, scripted{write: func(context.Context) error { return cloudprovider.Throttled(io.EOF, 65535*time.Second) }}, cloudprovider.WrapOptions{})
		began := time.Now()
		if err := create(t.Context(), c, "10.0.0.0/24"); !strings.Contains(err.Error(), "a pause of 18h12m15s, and such calls resume in 5m0s") {
			t.Errorf("the error does not tell of the pause: %v", err)
		}
		_ = create(t.Context(), c, "10.0.0.0/24")
		if took := time.Since(began); took != 5*time.Minute {
			t.Errorf("the next call waited %v, want 5m", took)
		}
	})
}
