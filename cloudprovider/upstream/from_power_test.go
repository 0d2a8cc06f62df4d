package upstream_test

import (
	"errors"
	"testing"

	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

func TestPowerComesThroughToOrTheHook(t *testing.T) {
	cloud := fake.NewCloud(fake.CloudOptions{})
	req := cloudprovider.StopInstanceRequest{Node: cloud.AddInstance(fake.Instance{Name: "a"}).Node()}
	if upstream.From(upstream.To(cloud), upstream.Options{}).Capabilities().Power == nil {
		t.Error("To and From lost the capability")
	}
	vendor := struct{ k8scloud.Interface }{upstream.To(cloud)}
	if upstream.From(vendor, upstream.Options{}).Capabilities().Power != nil {
		t.Error("an upstream provider can stop machines without the hook")
	}

	power := upstream.From(vendor, upstream.Options{
		Power: cloud.Capabilities().Power, Classify: func(error) error { return cloudprovider.ErrDenied },
	}).Capabilities().Power
	cloud.Inject(fake.Fault{Err: errors.New("403"), Times: 2})
	for _, err := range []error{power.CheckStop(t.Context(), req), power.StopInstance(t.Context(), req)} {
		if !errors.Is(err, cloudprovider.ErrDenied) {
			t.Errorf("got %v, want it classified", err)
		}
	}
	if err := power.StopInstance(t.Context(), req); err != nil || cloud.Instance("a").State != fake.Stopped {
		t.Errorf("got %v, and the machine is %v", err, cloud.Instance("a").State)
	}
}
