package aws

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	labelZoneID      = "topology.k8s.aws/zone-id"
	labelLayerPrefix = "topology.k8s.aws/network-node-layer-"

	maxTopologyIDs = 100
	// everyType stands for all instance types in labeler.lackTopology.
	everyType types.InstanceType = ""
)

// needsTopology matches the types whose workloads are scheduled by topology. A
// Node of theirs waits for the labels. So does one whose type is known to have
// some, since labels are set only once.
var needsTopology = regexp.MustCompile(`^(hpc|trn|p)[0-9]`)

// labeler adds the labels that the vendor's manager gives a new Node.
type labeler struct {
	ec2 *ec2.Client

	zoneIDs     memo[string, string]
	sharedZones sharedRead[string, struct{}]

	sharedTopology sharedRead[string, map[string][]string]
	// These hold the types for which EC2 has shown a topology, and has shown none.
	haveTopology, lackTopology memo[types.InstanceType, struct{}]
	// failedOnce holds the types for which the last call failed without being
	// throttled, and failing those for which it did so twice in a row.
	failedOnce, failing memo[types.InstanceType, struct{}]
}

// labelJob is one Node that is to be labeled.
type labelJob struct {
	has      map[string]string
	instance *types.Instance
	answer   *cloudprovider.InstanceMetadata
}

func (j labelJob) set(key, value string) {
	if j.answer.Err != nil || value == "" {
		return
	}
	if j.answer.Labels == nil {
		j.answer.Labels = map[string]string{}
	}
	j.answer.Labels[key] = value
}

func (j labelJob) fail(err error) { *j.answer = cloudprovider.InstanceMetadata{Err: err} }

func newLabeler(client *ec2.Client) *labeler {
	l := &labeler{
		ec2:          client,
		zoneIDs:      newMemo[string, string](forADay),
		lackTopology: newMemo[types.InstanceType, struct{}](forADay),
		haveTopology: newMemo[types.InstanceType, struct{}](forADay),
		failedOnce:   newMemo[types.InstanceType, struct{}](briefly),
		failing:      newMemo[types.InstanceType, struct{}](briefly),
	}
	l.sharedZones = newSharedRead(followUpWindow, l.fetchZones)
	l.sharedTopology = newSharedRead(followUpWindow, l.fetchTopology)
	return l
}

func (l *labeler) label(ctx context.Context, jobs []labelJob) {
	l.labelZones(ctx, jobs)
	l.labelTopology(ctx, jobs)
}

func (l *labeler) labelZones(ctx context.Context, jobs []labelJob) {
	var unknown []labelJob
	for _, job := range jobs {
		if _, labeled := job.has[labelZoneID]; labeled || job.instance.Placement == nil {
			continue
		}
		if id := aws.ToString(job.instance.Placement.AvailabilityZoneId); id != "" {
			job.set(labelZoneID, id)
		} else if id, ok := l.zoneIDs.get(zoneOf(job.instance)); ok {
			job.set(labelZoneID, id)
		} else {
			unknown = append(unknown, job)
		}
	}
	if len(unknown) == 0 {
		return
	}
	_, err := l.sharedZones.get(ctx)
	for _, job := range unknown {
		if err != nil {
			job.fail(err)
		}
		id, _ := l.zoneIDs.get(zoneOf(job.instance))
		job.set(labelZoneID, id)
	}
}

func (l *labeler) fetchZones(ctx context.Context, _ []string) (struct{}, error) {
	out, err := l.ec2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{})
	if err == nil {
		for _, zone := range out.AvailabilityZones {
			l.zoneIDs.put(aws.ToString(zone.ZoneName), aws.ToString(zone.ZoneId))
		}
	}
	return struct{}{}, err
}

func (l *labeler) labelTopology(ctx context.Context, jobs []labelJob) {
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(job labelJob) bool {
		_, labeled := job.has[labelLayerPrefix+"1"]
		kind := job.instance.InstanceType
		return labeled || job.answer.Err != nil ||
			l.lackTopology.has(everyType) || l.lackTopology.has(kind) || l.failing.has(kind)
	})
	if len(jobs) == 0 {
		return
	}
	instanceIDs := mapSlice(jobs, func(job labelJob) string { return aws.ToString(job.instance.InstanceId) })
	layers, err := l.sharedTopology.get(ctx, instanceIDs...)
	for _, job := range jobs {
		for i, node := range layers[aws.ToString(job.instance.InstanceId)] {
			job.set(labelLayerPrefix+strconv.Itoa(i+1), node)
			l.haveTopology.put(job.instance.InstanceType, struct{}{})
		}
	}
	failed := map[types.InstanceType]bool{}
	for _, job := range jobs {
		kind := job.instance.InstanceType
		switch needed := needsTopology.MatchString(string(kind)) || l.haveTopology.has(kind); {
		case err != nil && (needed || ctx.Err() != nil):
			job.fail(err)
		case needed || kind == everyType:
		case err != nil:
			failed[kind] = true
		case stateOf(job.instance) == types.InstanceStateNameRunning:
			l.lackTopology.put(kind, struct{}{})
		}
	}
	for kind := range failed {
		klog.FromContext(ctx).Info("New Nodes go without any network topology labels of their type",
			"instanceType", kind, "reason", err)
		if errors.Is(err, cloudprovider.ErrThrottled) {
			continue
		}
		if l.failedOnce.has(kind) {
			l.failing.put(kind, struct{}{})
		}
		l.failedOnce.put(kind, struct{}{})
	}
}

// fetchTopology returns the network nodes of instances, from the top layer down.
func (l *labeler) fetchTopology(ctx context.Context, ids []string) (map[string][]string, error) {
	layers := map[string][]string{}
	for chunk := range slices.Chunk(sortedSet(ids), maxTopologyIDs) {
		in := &ec2.DescribeInstanceTopologyInput{InstanceIds: chunk}
		found, err := allPages(ctx, ec2.NewDescribeInstanceTopologyPaginator(l.ec2, in),
			func(page *ec2.DescribeInstanceTopologyOutput) []types.InstanceTopology { return page.Instances })
		if _, unavailable := refusedWith(err, "UnauthorizedOperation", "UnsupportedOperation", "InvalidAction"); unavailable {
			l.lackTopology.put(everyType, struct{}{})
			klog.FromContext(ctx).Info("New Nodes get no network topology labels", "reason", err)
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		for _, topology := range found {
			layers[aws.ToString(topology.InstanceId)] = topology.NetworkNodes
		}
	}
	return layers, nil
}
