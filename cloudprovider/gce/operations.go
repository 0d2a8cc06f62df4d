package gce

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// A wait may return at once, so waits are spaced.
	firstWaitPause = 250 * time.Millisecond
	maxWaitPause   = 8 * time.Second
	// maxWaitFailures in a row leave an operation's outcome unknown.
	maxWaitFailures = 6
	// Throttled waits go on for maxThrottled, since quotas refill on the minute.
	maxThrottled = 75 * time.Second
)

// writeCall is what the SDK's calls that change something have in common.
type writeCall[C any] interface {
	RequestId(string) C
	Context(context.Context) C
	Do(...googleapi.CallOption) (*compute.Operation, error)
}

// write makes a call that changes target, and returns once its operation is done.
func write[C writeCall[C]](ctx context.Context, api *compute.Service, call C, target ref, permission string) error {
	return writeAs(ctx, api, call, uuid.New(), target, permission)
}

// writeAs is write with a request ID of the caller's.
func writeAs[C writeCall[C]](
	ctx context.Context, api *compute.Service, call C, id uuid.UUID, target ref, permission string,
) error {
	// The ID makes a proxy's resend harmless. A new attempt needs a new one, or it
	// would get the old operation back, with its failure.
	op, err := call.RequestId(id.String()).Context(ctx).Do()
	if err != nil {
		return classify(err, permission)
	}
	if op, err = await(ctx, api, op, target); err != nil {
		return err
	}
	return operationError(op, permission)
}

// await returns the operation once it is done. Its errors have no kind, since the
// write may still take effect.
func await(ctx context.Context, api *compute.Service, op *compute.Operation, target ref) (*compute.Operation, error) {
	var pause time.Duration
	var failingSince time.Time
	for failures := 0; op.Status != "DONE"; pause = min(max(2*pause, firstWaitPause), maxWaitPause) {
		if !timing.Sleep(ctx, pause) {
			return nil, fmt.Errorf("the outcome of %s is unknown: %w", op.Name, ctx.Err())
		}
		latest, err := waitOnce(ctx, api, op.Name, target)
		if err == nil {
			op, failures = latest, 0
			continue
		}
		if failures++; failures == 1 {
			failingSince = time.Now()
		}
		mayRefill := errors.Is(err, cloudprovider.ErrThrottled) && time.Since(failingSince) < maxThrottled
		if failures >= maxWaitFailures && !mayRefill || errors.Is(err, cloudprovider.ErrDenied) {
			return nil, fmt.Errorf("the outcome of %s is unknown: %s", op.Name, err.Error())
		}
	}
	return op, nil
}

func waitOnce(ctx context.Context, api *compute.Service, name string, target ref) (*compute.Operation, error) {
	switch target.scope {
	case zonal:
		op, err := api.ZoneOperations.Wait(target.project, target.location, name).Context(ctx).Do()
		return op, classify(err, "compute.zoneOperations.get")
	case regional:
		op, err := api.RegionOperations.Wait(target.project, target.location, name).Context(ctx).Do()
		return op, classify(err, "compute.regionOperations.get")
	default:
		op, err := api.GlobalOperations.Wait(target.project, name).Context(ctx).Do()
		return op, classify(err, "compute.globalOperations.get")
	}
}
