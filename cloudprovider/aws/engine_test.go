package aws_test

import (
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
	"github.com/ccmkit/ccmkit/volumes"
)

func TestTwentyDisksMoveThroughLagThrottlingAndLostReplies(t *testing.T) {
	inBubble(t, awsserver.Options{Delay: 25 * time.Second}, func(t *testing.T, a *account) {
		engine, err := volumes.NewEngine(a.provider, volumes.EngineOptions{})
		noError(t, err)
		from, to := a.launchNode().ID, a.launchNode().ID
		ids := make([]string, 19)
		for i := range ids {
			ids[i] = a.AddVolume(awsserver.Volume{})
		}
		a.Inject(awsserver.Fault{Action: "ec2:AttachVolume", Code: "IncorrectState", Times: 5})
		for _, action := range []string{"ec2:AttachVolume", "ec2:DetachVolume"} {
			a.Inject(awsserver.Fault{Action: action, Code: awsserver.Internal, AfterEffect: true, Times: 3})
			a.Inject(awsserver.Fault{Action: action, Code: awsserver.Throttled, Bucket: rate.NewLimiter(1, 5)})
		}
		attach := func(id, instance string) error {
			got, err := engine.Attach(t.Context(), volumes.AttachRequest{Disk: cloudprovider.DiskID(id), Instance: cloudprovider.InstanceID(instance)})
			if err != nil {
				return err
			}
			want := []awsserver.Attachment{{InstanceID: instance, Device: got.DevicePath, State: "attached"}}
			same(t, "the truth about "+id, a.Volume(id).Attachments, want)
			return nil
		}
		// each starts with listings that stand still for 15 s.
		each := func(do func(id string) error) {
			time.AfterFunc(15*time.Second, a.Freeze())
			var all errgroup.Group
			for _, id := range ids {
				all.Go(func() error { return do(id) })
			}
			wantError(t, attach("vol-0dead", from), cloudprovider.ErrNotFound)
			noError(t, all.Wait())
		}
		each(func(id string) error { return attach(id, from) })
		each(func(id string) error {
			if err := engine.Detach(t.Context(), volumes.DetachRequest{Disk: cloudprovider.DiskID(id), Instance: cloudprovider.InstanceID(from)}); err != nil {
				return err
			}
			return attach(id, to)
		})
		t.Log(a.CallCounts())
	})
}

func TestVolumesAreSpreadOverAnInstancesCards(t *testing.T) {
	inBubble(t, awsserver.Options{Delay: 2 * time.Second}, func(t *testing.T, a *account) {
		engine, err := volumes.NewEngine(a.provider, volumes.EngineOptions{})
		noError(t, err)
		instance := cloudprovider.InstanceID(a.launch(awsserver.Instance{Type: "r8gb.48xlarge"}).ID)
		var all errgroup.Group
		var ids []string
		for range 7 {
			id := a.AddVolume(awsserver.Volume{})
			ids = append(ids, id)
			all.Go(func() error {
				_, err := engine.Attach(t.Context(), volumes.AttachRequest{Disk: cloudprovider.DiskID(id), Instance: instance})
				return err
			})
		}
		noError(t, all.Wait())
		load := map[int]int{}
		for _, id := range ids {
			load[a.Volume(id).Attachments[0].Card]++
		}
		same(t, "volumes on each card, beside the root volume on the first", load, map[int]int{0: 3, 1: 4})
		same(t, "descriptions of the type", len(a.Calls("ec2:DescribeInstanceTypes")), 1)
	})
}

func TestAVolumeThatSticksInAttachingIsDetachedAndTriedAgain(t *testing.T) {
	inBubble(t, awsserver.Options{Delay: 2 * time.Second}, func(t *testing.T, a *account) {
		engine, err := volumes.NewEngine(a.provider, volumes.EngineOptions{})
		noError(t, err)
		instance, id := a.launchNode().ID, a.AddVolume(awsserver.Volume{StuckAttaches: 1})
		_, err = engine.Attach(t.Context(), volumes.AttachRequest{Disk: cloudprovider.DiskID(id), Instance: cloudprovider.InstanceID(instance)})
		noError(t, err)
		same(t, "state", a.Volume(id).Attachments[0].State, "attached")
		same(t, "attaches and detaches", []int{len(a.Calls("ec2:AttachVolume")), len(a.Calls("ec2:DetachVolume"))}, []int{2, 1})
	})
}
