package volumes

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/batch"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// pollGather is how long a poll collects questions.
	pollGather = 200 * time.Millisecond
	// pollStall is how long a poll that has not returned holds back the next.
	pollStall = 3 * time.Second
	// pollTimeout ends a poll that hangs, so that its waiters can ask again.
	pollTimeout = 30 * time.Second
)

// poller merges the questions of all operations into shared lookups.
type poller struct {
	batcher *batch.Batcher[pair, answer]
	latest  atomic.Pointer[poll]
}

type poll struct {
	start time.Time
	done  chan struct{}
}

func newPoller(disks cloudprovider.Disks) *poller {
	p := &poller{}
	opts := batch.Options{Quiet: pollGather, MaxWait: pollGather}
	p.batcher = batch.New(opts, func(ctx context.Context, pairs []pair) ([]answer, error) {
		this := &poll{start: time.Now(), done: make(chan struct{})}
		p.latest.Store(this)
		defer close(this.done)
		return lookUp(ctx, disks, pairs)
	})
	return p
}

// ask returns an answer from a poll that starts after the call.
func (p *poller) ask(ctx context.Context, about pair) answer {
	// A slow or throttled cloud gets fewer and larger polls, not a queue of them.
	if running := p.latest.Load(); running != nil {
		select {
		case <-running.done:
		case <-timing.After(time.Until(running.start.Add(pollStall))):
		case <-ctx.Done():
		}
	}
	a, err := p.batcher.Do(ctx, about)
	a.err = err
	return a
}

// lookUp answers for each pair with one call, which names nothing twice.
func lookUp(ctx context.Context, cloud cloudprovider.Disks, pairs []pair) ([]answer, error) {
	asked := time.Now()
	disks, instances := map[cloudprovider.DiskID]bool{}, map[cloudprovider.InstanceID]bool{}
	for _, p := range pairs {
		disks[p.disk], instances[p.instance] = true, true
	}
	req := cloudprovider.LookupDisksRequest{
		Disks: slices.Sorted(maps.Keys(disks)), Instances: slices.Sorted(maps.Keys(instances)),
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	report, err := cloud.LookupDisks(ctx, req)
	if err != nil {
		return nil, err
	}
	answers := make([]answer, len(pairs))
	for n, p := range pairs {
		d, _ := slices.BinarySearch(req.Disks, p.disk)
		i, _ := slices.BinarySearch(req.Instances, p.instance)
		disk, instance := report.Disks[d], report.Instances[i]
		spelled := pair{cmp.Or(disk.ID, p.disk), cmp.Or(instance.ID, p.instance)}
		answers[n] = answer{asked: asked, pair: spelled, disk: disk, instance: instance}
	}
	return answers, nil
}
