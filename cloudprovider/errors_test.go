package cloudprovider_test

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

func TestKindsSurviveWrapping(t *testing.T) {
	throttled := cloudprovider.Throttled(io.EOF, time.Minute)
	for _, tc := range []struct {
		err, kind  error
		retryAfter time.Duration
	}{
		{nil, nil, 0},
		{io.EOF, nil, 0},
		{cloudprovider.WithKind(nil, cloudprovider.ErrQuota), nil, 0},
		{cloudprovider.Throttled(nil, time.Minute), nil, 0},
		{fmt.Errorf("a: %w", cloudprovider.WithKind(io.EOF, cloudprovider.ErrQuota)), cloudprovider.ErrQuota, 0},
		{fmt.Errorf("a: %w", throttled), cloudprovider.ErrThrottled, time.Minute},
		{cloudprovider.WithKind(throttled, cloudprovider.ErrThrottled), cloudprovider.ErrThrottled, time.Minute},
		{errors.Join(cloudprovider.WithKind(io.EOF, cloudprovider.ErrNotFound), throttled), cloudprovider.ErrThrottled, time.Minute},
	} {
		if kind, after := cloudprovider.KindOf(tc.err), cloudprovider.RetryAfter(tc.err); !errors.Is(kind, tc.kind) || after != tc.retryAfter {
			t.Errorf("%v has kind %v and pause %v, want %v and %v", tc.err, kind, after, tc.kind, tc.retryAfter)
		}
	}
	if !errors.Is(throttled, io.EOF) || throttled.Error() != io.EOF.Error() {
		t.Errorf("%q hides its cause", throttled)
	}
}
