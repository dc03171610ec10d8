<!-- The tests use IP addresses only, so James has nothing to look up. -->
<dnsservice>
  <autodiscover>false</autodiscover>
</dnsservice>
