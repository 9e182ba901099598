// A subnet for the app's outbound traffic, and private endpoints for what it keeps its data in.
param name string
param storageId string
param vaultId string
@description('Empty for an account that someone else looks after.')
param cosmosId string
param addressSpace string = '10.40.0.0/22'
param location string = resourceGroup().location

var storageSuffix = environment().suffixes.storage
var targets = concat(
  map(['blob', 'queue', 'table'], kind => { id: storageId, kind: kind, zone: 'privatelink.${kind}.${storageSuffix}' }),
  [{ id: vaultId, kind: 'vault', zone: 'privatelink.vaultcore.azure.net' }],
  empty(cosmosId) ? [] : [{ id: cosmosId, kind: 'Sql', zone: 'privatelink.documents.azure.com' }]
)

resource network 'Microsoft.Network/virtualNetworks@2023-11-01' = {
  name: name
  location: location
  properties: {
    addressSpace: { addressPrefixes: [addressSpace] }
    subnets: [
      {
        name: 'app'
        properties: {
          addressPrefix: cidrSubnet(addressSpace, 24, 0)
          delegations: [{ name: 'flex', properties: { serviceName: 'Microsoft.App/environments' } }]
        }
      }
      { name: 'endpoints', properties: { addressPrefix: cidrSubnet(addressSpace, 24, 1) } }
    ]
  }
}

resource zones 'Microsoft.Network/privateDnsZones@2020-06-01' = [
  for target in targets: {
    name: target.zone
    location: 'global'
  }
]

resource links 'Microsoft.Network/privateDnsZones/virtualNetworkLinks@2020-06-01' = [
  for (target, index) in targets: {
    parent: zones[index]
    name: name
    location: 'global'
    properties: { virtualNetwork: { id: network.id }, registrationEnabled: false }
  }
]

@batchSize(1)
resource endpoints 'Microsoft.Network/privateEndpoints@2023-11-01' = [
  for target in targets: {
    name: 'pe-${toLower(target.kind)}'
    location: location
    properties: {
      subnet: { id: '${network.id}/subnets/endpoints' }
      privateLinkServiceConnections: [
        { name: target.kind, properties: { privateLinkServiceId: target.id, groupIds: [target.kind] } }
      ]
    }
  }
]

resource records 'Microsoft.Network/privateEndpoints/privateDnsZoneGroups@2023-11-01' = [
  for (target, index) in targets: {
    parent: endpoints[index]
    name: 'default'
    properties: { privateDnsZoneConfigs: [{ name: target.kind, properties: { privateDnsZoneId: zones[index].id } }] }
  }
]

output id string = network.id
output endpointsSubnetId string = '${network.id}/subnets/endpoints'
output appSubnetId string = '${network.id}/subnets/app'
