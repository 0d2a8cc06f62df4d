package aws

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// ruleOutHibernation clears MayResume for the Spot Instances whose requests stop
// them when they are interrupted. Only a request shows that. If it cannot be read,
// its instance may still resume.
func (s *instances) ruleOutHibernation(ctx context.Context, found []located, statuses []cloudprovider.InstanceStatus) {
	doubted := map[string][]int{}
	for i, l := range found {
		if statuses[i].MayResume && !mayHibernateItself(l.instance) && l.instance.SpotInstanceRequestId != nil {
			doubted[*l.instance.SpotInstanceRequestId] = append(doubted[*l.instance.SpotInstanceRequestId], i)
		}
	}
	unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(doubted)), s.spotStops.has)
	for ids := range slices.Chunk(unknown, maxFilterValues) {
		out, err := s.describer.ec2.DescribeSpotInstanceRequests(ctx, &ec2.DescribeSpotInstanceRequestsInput{
			Filters: filterBy("spot-instance-request-id", ids...),
		})
		for _, id := range ids {
			stops := func(r types.SpotInstanceRequest) bool {
				return aws.ToString(r.SpotInstanceRequestId) == id &&
					r.InstanceInterruptionBehavior == types.InstanceInterruptionBehaviorStop
			}
			s.spotStops.put(id, err == nil && slices.ContainsFunc(out.SpotInstanceRequests, stops))
		}
		if err != nil {
			klog.FromContext(ctx).Info("Cannot tell whether Spot Instances hibernate, so they are not fenced",
				"requests", ids, "reason", err)
		}
	}
	for id, indexes := range doubted {
		if stops, _ := s.spotStops.get(id); stops {
			for _, i := range indexes {
				statuses[i].MayResume, statuses[i].Detail = false, string(types.InstanceStateNameStopped)
			}
		}
	}
}
